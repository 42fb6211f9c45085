"""Maps of a state space: what each state pays, what it is worth, and what is done there."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from rl_lightning.media.plots import COLOURS
from rl_lightning.types import Axis

ARROWS = {"left": "←", "right": "→", "up": "↑", "down": "↓"}
MAX_NUMBERED = 64  # cells that have room for a number
MAX_ARROWS = 1_000
MAX_TICKS = 12


class Board(NamedTuple):
    cells: np.ndarray  # [rows, columns] of state numbers; -1 is blank
    axes: tuple[Axis, Axis] | None  # x and y, if continuous; else row 0 is on top
    caption: str = ""


class Maps(NamedTuple):
    """A number for each state. In `policy`, `len(actions)` means that all actions tie."""

    board: Board
    reward: np.ndarray
    value: np.ndarray
    policy: np.ndarray
    actions: Sequence[str]
    path: np.ndarray | None = None  # [T, 2], one episode on continuous axes


def figures(maps: Maps, subject: str) -> dict[str, Figure]:
    return {
        "reward": _numbers(maps, maps.reward, "Reward for the best action", subject),
        "value": _numbers(maps, maps.value, "Value under the best policy", subject),
        "policy": _policy(maps, subject),
    }


def _numbers(maps: Maps, numbers: np.ndarray, title: str, subject: str) -> Figure:
    figure, axes, image = _draw(maps, numbers, title, subject, cmap="viridis")
    shown: np.ma.MaskedArray = np.ma.asarray(image.get_array())
    extend = "neither"
    if maps.board.axes and shown.count():
        # A sliver of states, such as those that end an episode, would use up the whole scale.
        low, high = np.percentile(shown.compressed(), [2, 98])
        if 0 < high - low < np.ptp(shown.compressed()) / 3:
            image.set_clim(low, high)
            extend = "both"
    figure.colorbar(image, extend=extend)
    if shown.size <= MAX_NUMBERED:
        for (row, column), number in np.ma.ndenumerate(shown):
            colour = "black" if np.asarray(image.norm(number)) > 0.55 else "white"
            axes.text(column, row, f"{number:.3g}", ha="center", va="center", c=colour, size=8)
    return figure


def _policy(maps: Maps, subject: str) -> Figure:
    count = len(maps.actions)
    if maps.board.axes or count >= len(COLOURS):  # On continuous axes, actions are in order.
        colours = colormaps["RdYlBu_r"](np.linspace(0.1, 0.9, count))
    else:
        colours = to_rgba_array(COLOURS[:count])
    names = list(maps.actions)
    if (maps.policy[maps.board.cells[maps.board.cells >= 0]] == count).any():
        names, colours = [*names, "all tie"], np.vstack([colours, to_rgba_array("0.65")])
    style = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(names) - 0.5}
    figure, axes, image = _draw(maps, maps.policy, "Best policy", subject, **style)
    ticks = range(len(names))[:: -(1 + len(names) // MAX_TICKS)]
    figure.colorbar(image).set_ticks(ticks, labels=[names[tick] for tick in ticks])
    shown: np.ma.MaskedArray = np.ma.asarray(image.get_array())
    if shown.size <= MAX_ARROWS:
        size = 16 if shown.size <= MAX_NUMBERED else 8
        for (row, column), action in np.ma.ndenumerate(shown):
            arrow = ARROWS.get(names[int(action)], "")
            axes.text(column, row, arrow, ha="center", va="center", c="white", size=size)
    return figure


def _draw(
    maps: Maps, numbers: np.ndarray, title: str, subject: str, **style: Any
) -> tuple[Figure, Axes, AxesImage]:
    cells, continuous = maps.board.cells, maps.board.axes
    figure = Figure(figsize=(7.5, 5.5), dpi=120, layout="compressed")
    axes = figure.add_subplot()
    axes.set_title(
        f"{title}\n{textwrap.shorten(subject, 70, placeholder='…')}", parse_math=False, size=11
    )
    shown = np.ma.masked_invalid(np.where(cells >= 0, numbers[cells], np.nan))
    if continuous:
        x, y = continuous
        style |= {"extent": (x.low, x.high, y.low, y.high), "origin": "lower", "aspect": "auto"}
        axes.set(xlabel=x.label, ylabel=y.label)
    else:
        axes.set(xticks=[], yticks=[], xlabel=maps.board.caption)
    image = axes.imshow(shown, interpolation="nearest", **style)
    if continuous and maps.path is not None:
        _path(axes, maps.path, continuous[0])
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure, axes, image


def _path(axes: Axes, path: np.ndarray, x: Axis) -> None:
    wraps = np.flatnonzero(np.abs(np.diff(path[:, 0])) > (x.high - x.low) / 2)
    outline = [patheffects.withStroke(linewidth=3, foreground="white")]
    line = np.insert(path, wraps + 1, np.nan, axis=0).T
    axes.autoscale(False)
    axes.plot(*line, "k", linewidth=1.2, path_effects=outline, label="One episode of this policy")
    axes.plot(*path[0], "o", color="black", markeredgecolor="white", label="Its start")
