"""What a study found: its arms, their pairs, and the verdict."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rl_lightning.callbacks.reward_watch import audit_command
from rl_lightning.study import statistics, text
from rl_lightning.study.comparison import tables
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.measures import ArmResult, FailedArm, Pair, pair
from rl_lightning.study.comparison.trial import Outcome
from rl_lightning.study.executors import Failure


class Study:
    """`print` shows its tables. `arms` are those that finished, and `failed` the others."""

    def __init__(
        self, design: Design, outcomes: Mapping[int, Outcome | Failure], folder: Path | None
    ) -> None:
        self.design, self.folder = design, folder
        self.arms: list[ArmResult] = []
        self.failed: list[FailedArm] = []
        for arm, label, caption in zip(design.arms, design.labels, design.captions):
            if isinstance(outcome := outcomes[arm.number], Failure):
                self.failed.append(FailedArm(arm, label, *outcome))
            else:
                self.arms.append(ArmResult(arm, label, caption, outcome, design.true_reward))
        for result in self.arms:
            result.flag(self.arms)
        self.pairs: list[Pair] = []
        self.winning_arm: ArmResult | None = None
        if len(self.arms) > 1:
            p, beats = statistics.pairwise_tests(np.array([arm.areas for arm in self.arms]))
            self.pairs = [
                pair(self.arms[i], self.arms[j], float(p[i, j]), bool(beats[i, j] | beats[j, i]))
                for i, j in itertools.combinations(range(len(self.arms)), 2)
            ]
            self.winning_arm = next(itertools.compress(self.arms, statistics.winners(beats)), None)

    @property
    def winner(self) -> str | None:
        """The arm that clearly beats every other: its name, or else its reward as it was typed."""
        best = self.winning_arm
        return (best.arm.name or best.arm.text) if best else None

    @property
    def verdict(self) -> str:
        if len(self.arms) < 2:
            return f"No verdict: {len(self.failed)} of {len(self.design.arms)} arms failed."
        left_out = f" This leaves out {len(self.failed)} that failed." if self.failed else ""
        return self._finding() + left_out

    def _finding(self) -> str:
        seeds = f"{self.design.seeds} seed{'s' * (self.design.seeds > 1)} an arm"
        beaten = [arm for arm in self.arms if any(p.is_clear and p.b is arm for p in self.pairs)]
        if self.winning_arm:
            return f"{_listed([self.winning_arm])} learns faster than {_listed(beaten)} ({seeds})."
        if beaten:
            leaders = [arm for arm in self.arms if arm not in beaten]
            unsettled = (
                f"no clear difference between {_listed(leaders)}"
                if len(leaders) > 1
                else f"no clear difference between {_listed(leaders)} and some other arms"
            )
            return (
                f"No single winner: {unsettled} with this many seeds ({seeds}). "
                f"Clearly slower than another arm: {_listed(beaten)}."
            )
        needed = statistics.fewest_seeds(len(self.arms))
        hint = f" Telling {len(self.arms)} arms apart takes at least {needed}."
        return f"There is no clear difference with this many seeds ({seeds})." + (
            hint if self.design.seeds < needed else ""
        )

    @property
    def warnings(self) -> list[str]:
        misaligned = [self._evidence(arm) for arm in self.arms if arm.evidence]
        unconfirmed = [
            f"{_listed([arm])} was trained by version 0.1.0, which didn't confirm on fresh starts "
            "that a seed had solved; train it again for steps to solve that can be compared."
            for arm in self.arms
            if arm.solved and not arm.outcome.code
        ]
        return (
            misaligned
            + unconfirmed
            + [f"{_listed([arm])} failed: {arm.error}" for arm in self.failed]
        )

    def _evidence(self, result: ArmResult) -> str:
        assert result.evidence
        return (
            f"{_listed([result])} may be exploited: {len(result.drifts)} of {self.design.seeds} "
            f"seeds show it. In seed {result.evidence.seed}, {result.evidence}"
        )

    def audit_command(self, result: ArmResult) -> str:
        arm = result.arm
        settings = arm.arguments | {
            "env": self.design.env,
            "reward": arm.text if arm.is_text else None,
        }
        policy = self.folder and self.folder / f"arms/{arm.number}.ckpt"
        true, gamma = self.design.true_reward, arm.settings["gamma"]
        return audit_command(arm.algorithm, settings, arm.reward, true, gamma, policy)

    def __str__(self) -> str:
        warnings = [text.wrapped(f"Warning: {warning}") for warning in self.warnings]
        for i, result in enumerate(arm for arm in self.arms if arm.evidence):
            warnings[i] += f"\nTo find out: {self.audit_command(result)}"
        parts = tables.for_terminal(self.design, self.arms, self.pairs)
        return "\n\n".join([*parts, *warnings, text.wrapped(self.verdict)])

    def __repr__(self) -> str:
        return f"Study({self.verdict!r})"


def _listed(arms: Sequence[ArmResult | FailedArm]) -> str:
    *others, last = (f'"{arm.label}"' for arm in arms)
    return f"{', '.join(others)} and {last}" if others else last
