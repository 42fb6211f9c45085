"""The arithmetic of learning curves: smoothing, and summarising seeds."""

from collections.abc import Sequence

import numpy as np

Run = tuple[np.ndarray, np.ndarray]  # One seed's x and y.

GRID_POINTS = 500


def drawable(runs: Sequence[Run]) -> list[Run]:
    """The runs that have any finite points, each reduced to those and sorted by x."""
    kept = []
    for run in runs:
        x, y = (np.asarray(values, float) for values in run)
        if x.ndim != 1 or x.shape != y.shape:
            raise ValueError(f"a run needs one y for each x, not shapes {x.shape} and {y.shape}")
        finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        order = finite[np.argsort(x[finite], kind="stable")]
        if len(order):
            kept.append((x[order], y[order]))
    return kept


def smoothing_window(length: int) -> int:
    """About a twentieth of the run, and odd so that it has a centre."""
    return length // 40 * 2 + 1


def moving_mean(y: np.ndarray, window: int) -> np.ndarray:
    """Centred, so that it doesn't lag behind the raw values; the window is cut at the ends."""
    sums = np.concatenate([[0.0], np.cumsum(y)])
    centres = np.arange(len(y))
    starts = np.maximum(centres - window // 2, 0)
    stops = np.minimum(centres + window // 2 + 1, len(y))
    return (sums[stops] - sums[starts]) / (stops - starts)


def quartiles(runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
    """A common grid [G] and the lower quartile, median and upper quartile [3, G] of the seeds.

    Each seed is smoothed first and is never extrapolated. The grid spans what at least half of
    the seeds reached: beyond that, a "median" would be the story of a few stragglers.
    """
    grid = np.unique(np.concatenate([x[spread(len(x), GRID_POINTS)] for x, _ in runs]))
    present = np.sum([(x[0] <= grid) & (grid <= x[-1]) for x, _ in runs], axis=0)
    grid = grid[present >= min(len(runs) / 2, present.max())]
    grid = grid[spread(len(grid), GRID_POINTS)]
    seeds = [
        np.interp(grid, x, moving_mean(y, smoothing_window(len(y))), left=np.nan, right=np.nan)
        for x, y in runs
    ]
    return grid, np.nanpercentile(seeds, [25, 50, 75], axis=0)


def spread(length: int, limit: int) -> np.ndarray:
    """At most `limit` evenly spaced indices below `length`, with the first and the last."""
    return np.linspace(0, length - 1, min(length, limit)).round().astype(int)
