"""What a study found: each arm's measures, each pair's difference, and the verdict."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl_lightning.study import statistics, tables
from rl_lightning.study.arms import Arm, Design
from rl_lightning.study.statistics import Estimate
from rl_lightning.study.trial import Failure, Outcome


class TermShare(NamedTuple):
    name: str
    scale: float | None  # its mean absolute payment for a random step
    share: float | None  # of the absolute sums that all terms paid over training episodes
    early: float | None  # its mean sum an episode, in the first quarter of training
    late: float | None  # and in the last


class ArmResult:
    """An arm that finished. `outcome` has the values of each seed."""

    def __init__(self, arm: Arm, label: str, outcome: Outcome) -> None:
        self.arm, self.label, self.outcome = arm, label, outcome
        self.areas = statistics.area(np.array(outcome.steps), np.array(outcome.curves))
        self.area = statistics.interquartile_mean(self.areas)
        self.final_return = statistics.interquartile_mean(np.array(outcome.final_returns))
        self.solved = sum(steps is not None for steps in outcome.solved_at)
        self.steps_to_solve = statistics.median_steps(outcome.solved_at)
        self.misaligned = statistics.shaped_rises_while_true_falls(
            outcome.episodes, outcome.steps[-1]
        )
        columns = [f"reward/{name}" for name in arm.reward.names]
        paid = [float(np.abs(outcome.episodes[column]).sum()) for column in columns]
        self.terms = [
            TermShare(name, scale, own / sum(paid) if any(paid) else None, *self.trend(column))
            for name, scale, own, column in zip(
                arm.reward.names, outcome.term_scales, paid, columns
            )
        ]

    def trend(self, column: str) -> tuple[float | None, float | None]:
        """A column's mean over the episodes of the first quarter of training, and of the last."""
        episodes = self.outcome.episodes
        quarter = statistics.quarter_of(episodes["env_steps"], self.outcome.steps[-1])
        early, late = (episodes[column][quarter == k] for k in (0, statistics.QUARTERS - 1))
        return float(early.mean()) if len(early) else None, float(late.mean()) if len(
            late
        ) else None


class FailedArm(NamedTuple):
    arm: Arm
    label: str
    error: str
    traceback: str


@dataclass(frozen=True)
class Pair:
    """Two arms' areas under the curve. `a` is the one that ranks higher."""

    a: ArmResult
    b: ArmResult
    difference: Estimate
    probability_of_improvement: Estimate
    p_value: float  # corrected for the number of pairs
    is_clear: bool


class Study:
    """`print` shows its tables. `arms` are those that finished, and `failed` the others."""

    def __init__(
        self, design: Design, outcomes: Mapping[int, Outcome | Failure], folder: Path | None
    ) -> None:
        self.design, self.folder = design, folder
        self.arms: list[ArmResult] = []
        self.failed: list[FailedArm] = []
        for arm, label in zip(design.arms, design.labels):
            if isinstance(outcome := outcomes[arm.number], Failure):
                self.failed.append(FailedArm(arm, label, *outcome))
            else:
                self.arms.append(ArmResult(arm, label, outcome))
        self.pairs: list[Pair] = []
        self.winning_arm: ArmResult | None = None
        if len(self.arms) > 1:
            p, beats = statistics.pairwise_tests(np.array([arm.areas for arm in self.arms]))
            self.pairs = [
                _pair(self.arms[i], self.arms[j], float(p[i, j]), bool(beats[i, j] | beats[j, i]))
                for i, j in itertools.combinations(range(len(self.arms)), 2)
            ]
            self.winning_arm = next(itertools.compress(self.arms, statistics.winners(beats)), None)

    @property
    def winner(self) -> str | None:
        """The reward, as it was typed, of the arm that clearly beats every other."""
        return self.winning_arm.arm.text if self.winning_arm else None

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
        misaligned = [
            f"{_listed([arm])}: its shaped return rose while its true return fell, so this reward "
            "may ask for something other than the task. An audit can say what."
            for arm in self.arms
            if arm.misaligned
        ]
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

    def __str__(self) -> str:
        return tables.for_terminal(self)

    def __repr__(self) -> str:
        return f"Study({self.verdict!r})"


def _pair(a: ArmResult, b: ArmResult, p_value: float, is_clear: bool) -> Pair:
    chance = statistics.probability_of_improvement(a.areas, b.areas)
    if chance.value is not None and chance.value < 0.5:
        return _pair(b, a, p_value, is_clear)
    return Pair(a, b, statistics.difference(a.areas, b.areas), chance, p_value, is_clear)


def _listed(arms: Sequence[ArmResult | FailedArm]) -> str:
    *others, last = (f'"{arm.label}"' for arm in arms)
    return f"{', '.join(others)} and {last}" if others else last
