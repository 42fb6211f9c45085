"""Optimal values of a finite decision problem, one sparse matrix product a sweep."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rl_lightning.types import Transition

WORK = 3_000_000_000  # multiplications that one solution may take: a few seconds
SWEEP_OVERHEAD = 50_000  # what the smallest sweep costs, in the same unit
MAX_STORED = 20_000_000  # values that a plan keeps in memory


def discounted(paid: np.ndarray, gamma: float) -> float:
    return float(paid @ gamma ** np.arange(len(paid)))


class Outcomes(NamedTuple):
    """All that may follow each of `A` actions in each of `n` states: `M` steps."""

    steps: Transition  # [M]
    pair: np.ndarray  # [M], the step's action * n + its state
    chance: np.ndarray  # [M]
    successors: csr_array  # [A * n, all states]; a row falls short of 1 by the chance of ending
    shape: tuple[int, int]  # A, n

    def expect(self, paid: np.ndarray) -> np.ndarray:
        """The mean `[A, n]` of a number `[M]` that goes with each step."""
        return np.bincount(self.pair, self.chance * paid, math.prod(self.shape)).reshape(self.shape)

    def backup(self, pay: np.ndarray, gamma: float, values: np.ndarray) -> np.ndarray:
        """`Q = r + gamma * P V`."""
        q = (self.successors @ (gamma * values)).reshape(self.shape)
        q += pay
        return q

    @property
    def max_sweeps(self) -> int:
        return max(1, WORK // (self.successors.nnz + SWEEP_OVERHEAD))


class Discounted:
    """The values of play without a time limit, which is what a bootstrapping agent learns."""

    def __init__(self, problem: Outcomes, paid: np.ndarray, gamma: float, time_limit: int) -> None:
        self.gamma = gamma
        # Beside a steady pay, a distant goal vanishes in rounding when gamma is small. Measuring
        # values from that of being paid so for ever keeps the goal's digits, and the policy.
        self.steady = float(np.median(paid)) if gamma**time_limit < 1e-3 else 0.0
        self.offset = self.steady / (1 - gamma)
        pay, can_end = self._pay(problem, paid), bool(problem.steps.terminated.any())
        tolerance = 1e-3 if problem.successors.nnz > SWEEP_OVERHEAD else 1e-12
        self.values = np.zeros(problem.shape[1])
        self.lookahead: int | None = None  # in steps, if the values had no time to settle
        for sweep in range(1, problem.max_sweeps + 1):
            before, self.values = self.values, problem.backup(pay, gamma, self.values).max(0)
            if sweep % 10 == 0:
                change = self.values - before
                # A change that all states share alters no choice; an ended episode's is 0.
                spread = np.ptp(np.append(change, 0) if can_end else change)
                error = spread * gamma / (1 - gamma)
                if not change.any() or (
                    sweep >= min(time_limit, problem.max_sweeps // 2)
                    and error <= tolerance * np.ptp(self.values)
                ):
                    if not can_end:
                        self.offset += float(change.mean()) * gamma / (1 - gamma)
                    return
        self.lookahead = problem.max_sweeps

    def _beyond_steady(self, steps: Transition, paid: np.ndarray) -> np.ndarray:
        forgone = self.steady * self.gamma / (1 - self.gamma) * steps.terminated.numpy()
        return paid - self.steady - forgone

    def _pay(self, outcomes: Outcomes, paid: np.ndarray) -> np.ndarray:
        return outcomes.expect(self._beyond_steady(outcomes.steps, paid))

    def earned(self, episode: Transition, paid: np.ndarray) -> tuple[float, float]:
        """Bounds on an episode's return, less `offset`, had it gone on past the time limit."""
        so_far = discounted(self._beyond_steady(episode, paid), self.gamma)
        rest = 0.0 if episode.terminated[-1] else self.gamma ** len(paid)
        return so_far + rest * self.values.min(), so_far + rest * self.values.max()

    def q(self, outcomes: Outcomes, paid: np.ndarray, left: int) -> np.ndarray:
        """Action values `[A, n]`, less `offset`."""
        return outcomes.backup(self._pay(outcomes, paid), self.gamma, self.values)


class TimeLimited:
    """The values for each number of steps left, by backward induction."""

    offset = 0.0

    def __init__(self, problem: Outcomes, paid: np.ndarray, gamma: float, time_limit: int) -> None:
        self.problem, self.pay, self.gamma = problem, problem.expect(paid), gamma
        self.last = min(time_limit - 1, problem.max_sweeps)
        self.lookahead = self.last if self.last < time_limit - 1 else None
        # Where the stages don't all fit, some are kept, and those between are worked out again.
        self.stride = max(1, math.ceil(self.last * problem.shape[1] / MAX_STORED))
        values = np.zeros(problem.shape[1])
        self.kept, self.between = {0: values}, dict[int, np.ndarray]()
        for left in range(1, self.last + 1):
            before, values = values, self._sweep(values)
            if np.array_equal(values, before):
                self.last, self.lookahead = left - 1, None
                break
            if left % self.stride == 0:
                self.kept[left] = values

    def _sweep(self, values: np.ndarray) -> np.ndarray:
        return self.problem.backup(self.pay, self.gamma, values).max(0)

    def earned(self, episode: Transition, paid: np.ndarray) -> tuple[float, float]:
        return (discounted(paid, self.gamma),) * 2

    def values(self, left: int) -> np.ndarray:
        left = min(left, self.last)
        if left not in self.between:
            start = left - left % self.stride
            self.between = {start: self.kept[start]}
            for stage in range(start, left):
                self.between[stage + 1] = self._sweep(self.between[stage])
        return self.between[left]

    def q(self, outcomes: Outcomes, paid: np.ndarray, left: int) -> np.ndarray:
        """Action values `[A, n]` with `left` steps to go, this one included."""
        return outcomes.backup(outcomes.expect(paid), self.gamma, self.values(left - 1))


def solve(
    problem: Outcomes, paid: np.ndarray, gamma: float, time_limit: int
) -> Discounted | TimeLimited:
    """Without a discount that tells one step from the next, only the time limit bounds a return."""
    solver = TimeLimited if gamma > 1 - 1e-6 else Discounted
    return solver(problem, paid, gamma, time_limit)
