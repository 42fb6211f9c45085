"""A line plot that grows step by step, at the cost of two matplotlib draws in all."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from rl_lightning.media.frames import LazyFrames
from rl_lightning.media.plots import action_values

DPI = 100
CURSOR_COLOUR = (120, 120, 120)


def growing_plot(
    steps: Sequence[int],
    values: np.ndarray,
    names: Sequence[str],
    ylabel: str,
    size: tuple[int, int],
    **limits: tuple[float, float],
) -> LazyFrames:
    """Frame `i` is the `action_values` plot, `size` pixels large, uncovered up to `steps[i]`."""
    figure = action_values(steps, values, names, ylabel, size[0] / DPI)
    figure.axes[0].set(**limits)
    figure.set_dpi(DPI)
    figure.set_size_inches(size[0] / DPI, size[1] / DPI)
    canvas = FigureCanvasAgg(figure)
    full = _draw(canvas)

    (axes,) = figure.axes
    figure.set_layout_engine("none")  # The two pictures must line up to the pixel.
    for line in axes.lines:
        line.set_visible(False)
    empty = _draw(canvas)

    columns = axes.transData.transform([(step, 0) for step in steps])[:, 0].round().astype(int)
    top, bottom = (round(full.height - y) for y in (axes.bbox.y1, axes.bbox.y0))

    def draw(index: int) -> Image.Image:
        if index == len(columns) - 1:
            return full.copy()
        column = int(columns[index])
        frame = empty.copy()
        frame.paste(full.crop((0, 0, column, full.height)))
        frame.paste(CURSOR_COLOUR, (column, top, column + 1, bottom))
        return frame

    return LazyFrames(len(columns), draw)


def _draw(canvas: FigureCanvasAgg) -> Image.Image:
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
