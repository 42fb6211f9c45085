"""Putting a safe weight to the test.

A reward can rank behaviours rightly and still lead a learner astray: a cost of living that a good
run outweighs still pays a beginner to quit.
"""

from typing import NamedTuple

import numpy as np

from rl_lightning.algorithms import Algorithm
from rl_lightning.study.auditing.arena import Arena, Tally
from rl_lightning.study.auditing.attempt import Attempt, Setting, Training
from rl_lightning.study.auditing.blame import toward
from rl_lightning.study.auditing.judgement import FINALS, FRESH, Judgement
from rl_lightning.study.auditing.yardstick import Yardstick

SHARES = (1 / 2, 1 / 5, 1 / 15)  # of the way from the safe range's near end to its far one
SEEDS = 3
EARLIEST = 0.05  # of the budget


class Retrained(NamedTuple):
    weights: list[float]  # the culprit's, beginning with the middle of its safe range
    returns: list[float]  # the median seed's true return with each, at its best
    learnt: list[bool]
    steps: int

    @property
    def weight(self) -> float | None:
        """The first with which most seeds did the task."""
        return next((w for w, has_learnt in zip(self.weights, self.learnt) if has_learnt), None)


def retrain(
    arena: Arena, yardstick: Yardstick, judgement: Judgement, attempt: Attempt, setting: Setting
) -> Retrained | None:
    if not (judgement.blame and (safe := judgement.blame.weights(arena))):
        return None
    near, far = safe
    weights = [toward(near + share * (far - near), near) for share in SHARES]
    training = _Retraining(arena, attempt, yardstick, judgement, weights)
    training.run(setting._replace(seed=setting.seed + 1_000))
    return Retrained(weights, training.returns.tolist(), training.learnt.tolist(), training.steps)


class _Retraining(Training):
    doing = "Trying safe weights"

    def __init__(
        self,
        arena: Arena,
        attempt: Attempt,
        yardstick: Yardstick,
        judgement: Judgement,
        weights: list[float],
    ) -> None:
        assert judgement.blame
        rewards = [arena.reward.reweighted(arena.names[judgement.blame.term], w) for w in weights]
        super().__init__(arena, attempt, [reward for reward in rewards for _ in range(SEEDS)])
        self.looks = [steps for steps in self.looks if steps >= EARLIEST * attempt.total_steps]
        self.yardstick, self.least = yardstick, judgement.least
        self.returns, self.learnt = np.full(len(weights), -np.inf), np.zeros(len(weights), bool)
        self.fresh = FRESH

    def look(self, agent: Algorithm, tallies: list[Tally]) -> bool:
        """One of many looks may be lucky, so a weight that seems to do is tried on fresh starts."""
        returns, seems = self._judged(tallies)
        if (seems & ~self.learnt).any():
            self.fresh = range(self.fresh.stop, self.fresh.stop + len(FINALS))
            returns, does = self._judged(self.played(agent, self.fresh))
            self.learnt |= seems & does
        self.returns = np.maximum(self.returns, returns)
        return bool(self.learnt[0])

    def _judged(self, tallies: list[Tally]) -> tuple[np.ndarray, np.ndarray]:
        """For each weight: the median true return, and whether most seeds do the task."""
        returns = np.reshape([tally.true.mean() for tally in tallies], (-1, SEEDS))
        solved = np.reshape(list(map(self.yardstick.is_solved_by, tallies)), (-1, SEEDS))
        return np.median(returns, 1), (solved | (returns >= self.least)).mean(1) > 0.5
