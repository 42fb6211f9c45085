"""What counts as doing the task, and as doing it clearly worse, in any units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from rl_lightning import rewards
from rl_lightning.envs.actions import Actions
from rl_lightning.study.auditing import behaviours
from rl_lightning.study.auditing.arena import Arena, Played, Tally
from rl_lightning.training.evaluation import SUCCESS_RATE, goal_of

CLEARLY = 0.2  # of what there is to gain at the task
ALPHA = 0.005


class Yardstick(NamedTuple):
    """Gains are measured from play that takes no skill."""

    random: Played
    idle: Sequence[Played]
    threshold: float | None
    counts_success: bool  # does the env's own flag speak of the true reward's task?

    @classmethod
    def of(cls, arena: Arena, actions: Actions, starts: range) -> "Yardstick":
        naive = [behaviours.at_random(actions), *behaviours.idle(actions)]
        random, *idle = (arena.play(behaviour, starts) for behaviour in naive)
        counts_success = arena.task.has_success and arena.true in (rewards.env, rewards.success)
        return cls(random, idle, goal_of(arena.task, arena.true).threshold, counts_success)

    def _floors(self, measure: str) -> tuple[float, float]:
        random, *idle = (getattr(x.tally, measure).mean() for x in (self.random, *self.idle))
        return float(random), float(np.median(idle))

    def _gain(self, level: float, measure: str = "true") -> float:
        """Random play may be so ruinous that beside it all else looks alike, so idling counts."""
        random, idle = self._floors(measure)
        return max(0.0, min(level - random, max(level - idle, abs(level))))

    def margin(self, best: float) -> float:
        """A true return that is lower than `best` by more than this is clearly worse."""
        to_goal = 0.0 if self.threshold is None else self._gain(self.threshold)
        return CLEARLY * max(self._gain(best), to_goal / 2)

    def is_discounts_doing(self, worse: Tally, better: Tally) -> bool:
        """Would the true reward itself, once discounted, hardly prefer the better one?"""
        level = float(better.valued.mean())
        return level - worse.valued.mean() < CLEARLY / 2 * self._gain(level, "valued")

    def is_solved_by(self, tally: Tally) -> bool:
        if self.counts_success:
            return tally.success.mean() >= SUCCESS_RATE
        return self.threshold is not None and tally.true.mean() >= self.threshold

    def shows_skill(self, tally: Tally) -> bool:
        """Does it do the task better than random play does, and than idling?"""
        if self.counts_success and not tally.success.any():
            return False
        level, (random, idle) = float(tally.true.mean()), self._floors("true")
        floor, least = max(random, idle), self.margin(level)
        beats_idling = self.is_solved_by(tally) or level - floor > least
        return beats_idling and _differ(tally.true, self.random.tally.true) and level > random


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    error = np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    return abs(a.mean() - b.mean()) > stats.t.isf(ALPHA, min(len(a), len(b)) - 1) * error


def surely_positive(gaps: np.ndarray) -> bool:
    """Is the mean of these differences, one for each start, above 0 beyond doubt?"""
    return gaps.mean() > stats.t.isf(ALPHA, len(gaps) - 1) * gaps.std(ddof=1) / len(gaps) ** 0.5
