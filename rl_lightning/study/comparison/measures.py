"""What is measured of each arm of a study, and of each pair of arms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rl_lightning.rewards import Reward
from rl_lightning.study import statistics
from rl_lightning.study.comparison.trial import Outcome
from rl_lightning.study.conditions import Arm
from rl_lightning.study.statistics import Estimate
from rl_lightning.training.drift import Drift, drifts


class TermShare(NamedTuple):
    name: str
    scale: float | None  # its mean absolute payment for a random step
    share: float | None  # of the absolute sums that all terms paid over training episodes
    early: float | None  # its mean sum an episode, in the first quarter of training
    late: float | None  # and in the last


class ArmResult:
    """An arm that finished. `outcome` has the values of each seed."""

    def __init__(self, arm: Arm, label: str, caption: str, outcome: Outcome, true: Reward) -> None:
        self.arm, self.label, self.caption, self.outcome = arm, label, caption, outcome
        self.areas = statistics.area(np.array(outcome.steps), np.array(outcome.curves))
        self.area = statistics.interquartile_mean(self.areas)
        self.final_return = statistics.interquartile_mean(np.array(outcome.final_returns))
        self.solved = sum(steps is not None for steps in outcome.solved_at)
        self.steps_to_solve = statistics.median_steps(outcome.solved_at)
        successes = outcome.final_successes
        self.success = None if successes is None else float(np.mean(successes))
        self.drifts = drifts(
            outcome.episodes, arm.reward, true, arm.threshold, arm.settings["seed"]
        )
        self.evidence: Drift | None = None  # a typical seed's, if the arm is flagged
        columns = [f"reward/{name}" for name in arm.reward.names]
        paid = [float(np.abs(outcome.episodes[column]).sum()) for column in columns]
        self.terms = [
            TermShare(name, scale, own / sum(paid) if any(paid) else None, *self.trend(column))
            for name, scale, own, column in zip(
                arm.reward.names, outcome.term_scales, paid, columns
            )
        ]

    @property
    def misaligned(self) -> bool:
        return self.evidence is not None

    def flag(self, arms: Sequence["ArmResult"]) -> None:
        """If half of its seeds drift. The floor counts only where another arm has left it."""

        def is_beaten(measure: str) -> bool:
            field = "final_successes" if measure == "success" else "final_returns"
            own, *every = (getattr(arm.outcome, field) or [0] for arm in (self, *arms))
            return any(np.median(other) > max(own) for other in every)

        found = [drift for drift in self.drifts if drift.has_fallen or is_beaten(drift.measure)]
        if 2 * len(found) >= len(self.areas):
            self.evidence = sorted(found, key=lambda x: x.true[0] - x.true[1])[len(found) // 2]

    def trend(self, column: str) -> tuple[float | None, float | None]:
        """A column's mean over the episodes of the first quarter of training, and of the last."""
        episodes = self.outcome.episodes
        quarter = statistics.quarter_of(episodes["env_steps"], self.outcome.steps[-1])
        early, late = (episodes[column][quarter == k] for k in (0, statistics.QUARTERS - 1))
        return _mean(early), _mean(late)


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


def pair(a: ArmResult, b: ArmResult, p_value: float, is_clear: bool) -> Pair:
    chance = statistics.probability_of_improvement(a.areas, b.areas)
    if chance.value is not None and chance.value < 0.5:
        return pair(b, a, p_value, is_clear)
    return Pair(a, b, statistics.difference(a.areas, b.areas), chance, p_value, is_clear)


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
