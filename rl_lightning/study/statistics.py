"""Estimates with their intervals, and the tests behind a verdict.

The estimates are those of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".
Their bootstrap intervals are too narrow for a handful of seeds, so the intervals are other ones.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
MAX_EXACT_SEEDS = 32  # above this the normal approximation is close
NEVER = 1e30  # stands for an unsolved seed's steps: infinity would make a median NaN
QUARTERS = 4


class Estimate(NamedTuple):
    """A value and its 95% interval. Too few seeds give no interval."""

    value: float | None
    low: float | None
    high: float | None


def _trimmed(scores: np.ndarray) -> tuple[float, float, int]:
    """The interquartile mean, its variance, and the degrees of freedom of that (Yuen 1974)."""
    ordered, cut = np.sort(scores), len(scores) // 4
    middle = ordered[cut : len(scores) - cut]
    spread = ordered.clip(middle[0], middle[-1]).var() * len(scores)
    spread *= len(scores) / max(1, len(scores) - 1)  # or with few seeds it would cover only 93%
    return float(middle.mean()), spread / max(1, len(middle) * (len(middle) - 1)), len(middle) - 1


def _around(value: float, variance: float, freedom: float) -> Estimate:
    if not freedom:
        return Estimate(value, None, None)
    margin = float(stats.t.isf(ALPHA / 2, freedom) * math.sqrt(variance))
    return Estimate(value, value - margin, value + margin)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of the seeds."""
    return _around(*_trimmed(scores))


def difference(a: np.ndarray, b: np.ndarray) -> Estimate:
    """The interquartile mean of `a` less that of `b`."""
    means, variances, freedoms = zip(_trimmed(a), _trimmed(b))
    return _around(means[0] - means[1], sum(variances), min(freedoms))


def probability_of_improvement(a: np.ndarray, b: np.ndarray) -> Estimate:
    """The chance that a seed of `a` scores above a seed of `b`. A tie counts as half.

    The interval holds each chance from which this one is within sampling error (Newcombe 2006).
    """
    value = float(np.sign(a[:, None] - b).mean() / 2 + 0.5)
    if min(len(a), len(b)) < 2:
        return Estimate(value, None, None)
    p, others = np.linspace(0, 1, 1_001), (len(a) + len(b)) / 2 - 1
    variance = p * (1 - p) * (1 + others * ((1 - p) / (2 - p) + p / (1 + p))) / (len(a) * len(b))
    held = p[(p - value) ** 2 <= stats.norm.isf(ALPHA / 2) ** 2 * variance]
    return Estimate(value, float(held[0]), float(held[-1]))


def median_steps(solved_at: Sequence[int | None]) -> Estimate:
    """Unsolved seeds count as slower than any other. `None` means beyond the budget.

    The interval lies between two of the seeds, and takes five.
    """
    steps = np.sort([NEVER if n is None else n for n in solved_at])
    outside = max(0, int(stats.binom.ppf(ALPHA / 2, len(steps), 0.5)) - 1)
    ends = steps[[outside, -1 - outside]] if len(steps) >= 5 else [NEVER, NEVER]
    slowest = max((n for n in solved_at if n is not None), default=0)
    return Estimate(*(float(x) if x <= slowest else None for x in (np.median(steps), *ends)))


def area(steps: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """The area under each of `curves` `[S, G]`, over the budget: the mean return while learning."""
    return np.trapezoid(curves, steps) / (steps[-1] - steps[0])


def pairwise_tests(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `scores` `[..., arms, seeds]`: p-values, and whether arm i clearly beats arm j.

    Both are `[..., arms, arms]`. Each pair gets a two-sided Mann-Whitney test, which is a
    permutation test on ranks and so assumes no shape. Holm's correction over all pairs keeps the
    chance of any false "clearly" within `ALPHA`, also where only some of the arms are equal.
    """
    arms, seeds = scores.shape[-2:]
    i, j = np.triu_indices(arms, 1)
    ranks = stats.rankdata(np.concatenate([scores[..., i, :], scores[..., j, :]], -1), axis=-1)
    p = np.ones((*scores.shape[:-1], arms))
    p[..., i, j] = p[..., j, i] = holm(np.apply_along_axis(_rank_sum_p, -1, ranks))
    lead = np.zeros_like(p)
    lead[..., i, j] = ranks[..., :seeds].sum(-1) - ranks[..., seeds:].sum(-1)
    lead[..., j, i] = -lead[..., i, j]
    return p, (p <= ALPHA) & (lead > 0)


def _rank_sum_p(ranks: np.ndarray) -> float:
    """The chance that a random half of `ranks` sums to as far from even as the first half does.

    Tied scores share a rank. SciPy's exact test ignores that, and then rejects too often.
    """
    half, doubled = len(ranks) // 2, (2 * ranks).astype(int)
    low = min(doubled[:half].sum(), doubled[half:].sum())
    if half <= MAX_EXACT_SEEDS:
        return min(1.0, 2 * _rank_sum_cdf(tuple(np.sort(doubled).tolist()))[low])
    # With many ties the sum moves in large steps, and the continuity correction is half of one.
    beyond = doubled.sum() / 2 - low - np.diff(np.unique(doubled)).max(initial=0) / 2
    return (
        2 * stats.norm.sf(beyond / (doubled.std(ddof=1) * math.sqrt(half / 2)))
        if beyond > 0
        else 1.0
    )


@functools.lru_cache(maxsize=1_024)
def _rank_sum_cdf(ranks: tuple[int, ...]) -> np.ndarray:
    ways = np.zeros((len(ranks) // 2 + 1, sum(ranks) + 1))  # to choose so many, with this sum
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[-1].cumsum() / ways[-1].sum()


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, along the last axis."""
    order = p.argsort(-1)
    scaled = np.take_along_axis(p, order, -1) * np.arange(p.shape[-1], 0, -1)
    return np.take_along_axis(np.maximum.accumulate(scaled, -1).clip(max=1), order.argsort(-1), -1)


def winners(beats: np.ndarray) -> np.ndarray:
    """Which arm, if any, clearly beats every other: a mask `[..., arms]`."""
    return beats.sum(-1) == beats.shape[-1] - 1


def fewest_seeds(arms: int) -> int:
    """With fewer seeds than this, not even arms whose scores never overlap differ clearly."""
    pairs = math.comb(arms, 2)
    return next(n for n in itertools.count(2) if 2 * pairs / math.comb(2 * n, n) <= ALPHA)


def quarter_of(env_steps: np.ndarray, budget: int) -> np.ndarray:
    """In which quarter of the budget, from 0 to 3, each episode ended."""
    return ((env_steps - 1) * QUARTERS // budget).clip(max=QUARTERS - 1)
