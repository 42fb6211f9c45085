"""Learning curves and action values, on figures that pyplot knows nothing about."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_lightning.files import write_whole
from rl_lightning.media import curves
from rl_lightning.media.curves import Run

# Okabe and Ito's colour-blind-safe palette, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
MAX_POINTS = 2000  # More than a figure has pixels across.
MAX_LABEL = 40

Entry = tuple[Artist, str]  # One line of a legend.


def learning_curve(
    runs: Sequence[Run], xlabel: str, ylabel: str, title: str = "", threshold: float | None = None
) -> Figure:
    """One (x, y) a seed. One seed: raw values and a moving mean. Several: median and quartiles."""
    figure, axes = _figure(xlabel, ylabel, title)
    runs = curves.drawable(runs)
    entries: list[Entry] = []
    if len(runs) == 1:
        entries = _one_seed(axes, *runs[0], ylabel)
    elif runs:
        median, band = _median_and_band(axes, runs, _style(0))
        entries = [(median, f"Median of {len(runs)} seeds"), (band, "Interquartile range")]
    else:
        axes.text(0.5, 0.75, "No data", color="0.35", ha="center", transform=axes.transAxes)
    _legend(figure, entries + _threshold(axes, threshold))
    return figure


def compare_curves(
    arms: Mapping[str, Sequence[Run]],
    xlabel: str,
    ylabel: str,
    title: str = "",
    threshold: float | None = None,
) -> Figure:
    """The median and interquartile band over each arm's seeds."""
    figure, axes = _figure(xlabel, ylabel, title)
    entries: list[Entry] = []
    for index, (name, seeds) in enumerate(arms.items()):
        if runs := curves.drawable(seeds):
            entries.append((_median_and_band(axes, runs, _style(index))[0], name))
        else:
            entries.append((axes.plot([], [], **_style(index))[0], f"{name} (no data)"))
    _legend(figure, entries + _threshold(axes, threshold))
    return figure


def action_values(
    steps: Sequence[int], values: np.ndarray, names: Sequence[str], ylabel: str, inches: float = 8
) -> Figure:
    """A line for each action's `values` [T, A] along an episode.

    With more actions than colours, those that come first most often are named; the rest are grey.
    """
    values = np.asarray(values)
    if values.shape != (len(steps), len(names)):
        raise ValueError(
            f"values must have shape ({len(steps)} steps, {len(names)} names), not {values.shape}"
        )
    figure, axes = _figure("Step", ylabel)
    figure.set_figwidth(inches)
    wins = np.bincount(np.nan_to_num(values, nan=-np.inf).argmax(axis=1), minlength=len(names))
    ranked = np.lexsort((-np.nansum(values, axis=0), -wins))
    named, others = np.sort(ranked[: len(COLOURS)]), ranked[len(COLOURS) :]

    # A policy that alternates at every step would paint a long episode solid with thick lines.
    weight = {"linewidth": 1.5} if len(steps) <= 250 else {"linewidth": 0.7, "alpha": 0.8}
    entries: list[Entry] = []
    for index, action in enumerate(named):
        line = _line(axes, np.asarray(steps), values[:, action], **weight, **_style(index))
        entries.append((line, names[action]))
    if len(others):
        lines = axes.plot(steps, values[:, others], color="0.8", linewidth=0.7, zorder=1.8)
        entries.append((lines[0], f"{len(others)} more"))
    if ylabel == "Probability":
        axes.set_ylim(0, 1)
        for line in axes.lines:  # A sure policy lies on the frame, which would hide it.
            line.set(clip_on=False, zorder=line.get_zorder() + 1, in_layout=False)
    _legend(figure, entries)
    return figure


def scatter(
    groups: Mapping[str, np.ndarray],
    xlabel: str,
    ylabel: str,
    title: str = "",
    sizes: Sequence[int] = (90,) * 6,
) -> Figure:
    """Points [N, 2]. The first group is the crowd, in grey; the others, of `sizes`, stand out."""
    figure, axes = _figure(xlabel, ylabel, title)
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter="{x:,.6g}")
    (crowd, points), *others = groups.items()
    dots = axes.scatter(points[:, 0], points[:, 1], s=18, c="0.55", alpha=0.6, linewidths=0)
    entries: list[Entry] = [(dots, crowd)]
    for (name, own), colour, marker, size in zip(others, COLOURS, "oXsD^v", sizes):
        style: dict[str, Any] = {"c": colour, "marker": marker, "edgecolors": "white"}
        style["zorder"] = 9 - len(entries)  # the earlier on top
        entries.append((axes.scatter(own[:, 0], own[:, 1], s=size, **style), name))
    _legend(figure, entries, most_columns=2)  # which fit when a report draws it for a phone
    return figure


def save_png(figure: Figure, path: Path) -> Path:
    return write_whole(path, lambda file: figure.savefig(file, format="png", dpi=120))


def _figure(xlabel: str, ylabel: str, title: str = "") -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4.5), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    axes = figure.add_subplot()
    axes.set_xlabel(xlabel, parse_math=False)
    axes.set_ylabel(ylabel, parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(_count)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    return figure, axes


def _count(value: float, _position: float) -> str:
    """250000 as "250k": step counts in full run into each other."""
    return EngFormatter(sep="")(value) if abs(value) >= 1000 else f"{value:g}"


def _style(index: int) -> dict[str, Any]:
    lap, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": LINE_STYLES[lap % len(LINE_STYLES)]}


def _line(axes: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> Artist:
    """A line, or a dot where one point would draw nothing."""
    return axes.plot(x, y, marker="o" if len(x) == 1 else "", **style)[0]


def _one_seed(axes: Axes, x: np.ndarray, y: np.ndarray, name: str) -> list[Entry]:
    window = curves.smoothing_window(len(y))
    if window == 1:
        return [(_line(axes, x, y, linewidth=2, **_style(0)), name)]

    shown = curves.spread(len(x), MAX_POINTS)
    raw: Artist
    if len(x) <= MAX_POINTS:
        raw = _line(axes, x, y, color=COLOURS[0], alpha=0.3, linewidth=0.8)
    else:  # So dense a line fills the range between its extremes, which is far quicker to draw.
        low, high = np.minimum.reduceat(y, shown), np.maximum.reduceat(y, shown)
        raw = axes.fill_between(x[shown], low, high, color=COLOURS[0], alpha=0.2, linewidth=0.5)
    mean = _line(axes, x[shown], curves.moving_mean(y, window)[shown], linewidth=2, **_style(0))
    return [(raw, name), (mean, f"Moving mean of {window:,}")]


def _median_and_band(
    axes: Axes, runs: Sequence[Run], style: dict[str, Any]
) -> tuple[Artist, Artist]:
    grid, (low, median, high) = curves.quartiles(runs)
    band = axes.fill_between(grid, low, high, color=style["color"], alpha=0.2, linewidth=0)
    return _line(axes, grid, median, linewidth=2, **style), band


def _threshold(axes: Axes, threshold: float | None) -> list[Entry]:
    if threshold is None:
        return []
    line = axes.axhline(threshold, color="0.35", linestyle="--", linewidth=1)
    return [(line, f"Threshold ({threshold:g})")]


def _legend(figure: Figure, entries: Sequence[Entry], most_columns: int = 99) -> None:
    """Below the axes, where it hides no data, in as many columns as fit."""
    if not entries:
        return
    labels = [
        text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL - 1]}…" for _, text in entries
    ]
    letters = int(figure.get_figwidth() * 10) - 2
    columns = max(1, letters // (max(map(len, labels)) + 7))  # A key takes about seven.
    legend = figure.legend(
        [artist for artist, _ in entries],
        labels,
        loc="outside lower center",
        ncols=min(columns, most_columns),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    for key in legend.get_lines():  # The colour of a hairline is hard to tell.
        key.set_linewidth(max(key.get_linewidth(), 1.5))
