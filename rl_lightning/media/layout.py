"""Arrange clips as captioned animations, whose frames are drawn only when asked for."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from rl_lightning.media import captions
from rl_lightning.media.clips import Clip
from rl_lightning.media.frames import Animation, LazyFrames
from rl_lightning.media.growing import growing_plot

MAX_COLUMNS = 4
MAX_ROW_WIDTH = 1500
MIN_PANEL_WIDTH = 256  # Room for a caption.
MIN_PLOT_HEIGHT = 340
PLOT_WIDTH = 660
PLOT_BELOW = (460, 290)
GAP = 4
GAP_COLOUR = (200, 203, 207)


def in_turn(clips: Sequence[Clip], labels: Sequence[str]) -> Animation:
    """The episodes one after another, each frame captioned "<label>  step N"."""
    size, fps = _common_format(clips, labels)
    panels = [_panel(clip, label, size, fps) for clip, label in zip(clips, labels, strict=True)]
    order = [(panel, i) for panel in panels for i in range(len(panel))]

    def draw(index: int) -> Image.Image:
        panel, i = order[index]
        return panel[i]

    return Animation(LazyFrames(len(order), draw), fps)


def side_by_side(clips: Sequence[Clip], labels: Sequence[str]) -> Animation:
    """Captioned panels in a row, or a grid above four. Each freezes until the longest ends."""
    (width, height), fps = _common_format(clips, labels)
    rows = math.ceil(len(clips) / MAX_COLUMNS)
    columns = math.ceil(len(clips) / rows)
    scale = min(1.0, MAX_ROW_WIDTH / (columns * width))
    size = round(width * scale), round(height * scale)
    panels = [_panel(clip, label, size, fps) for clip, label in zip(clips, labels, strict=True)]
    frozen = [panel[-1] for panel in panels]
    across, down = frozen[0].width + GAP, frozen[0].height + GAP

    def draw(index: int) -> Image.Image:
        canvas = Image.new("RGB", (columns * across - GAP, rows * down - GAP), GAP_COLOUR)
        for place, panel in enumerate(panels):
            row, column = divmod(place, columns)
            image = panel[index] if index < len(panel) else frozen[place]
            canvas.paste(image, (column * across, row * down))
        return canvas

    return Animation(LazyFrames(max(map(len, panels)), draw), fps)


def beside_plot(clip: Clip, values: np.ndarray, names: Sequence[str], ylabel: str) -> Animation:
    """The episode beside a line plot of `values` [frames, A] that grows with it."""
    (width, height), fps = _common_format([clip], [""])
    height = max(height, MIN_PLOT_HEIGHT - captions.HEIGHT)
    panel = _panel(clip, "", (width, height), fps)
    plot_size = PLOT_WIDTH, height + captions.HEIGHT
    plot = growing_plot(clip.frame_steps, values, names, ylabel, plot_size)

    def draw(index: int) -> Image.Image:
        canvas = Image.new("RGB", (width + GAP + PLOT_WIDTH, plot_size[1]), GAP_COLOUR)
        canvas.paste(panel[index], (0, 0))
        canvas.paste(plot[index], (width + GAP, 0))
        return canvas

    return Animation(LazyFrames(len(panel), draw), fps)


def above_plots(
    clips: Sequence[Clip], values: Sequence[np.ndarray], names: Sequence[str], ylabel: str
) -> list[Clip]:
    """Each with a growing plot of its `values` [frames, A] beneath it. All have the same axes."""
    low, high = min(x.min() for x in values), max(x.max() for x in values)
    pad, width = (high - low or 1) / 20, PLOT_BELOW[0]
    limits = {"xlim": (0, max(clip.steps for clip in clips)), "ylim": (low - pad, high + pad)}

    def stacked(clip: Clip, own: np.ndarray) -> Clip:
        plot = growing_plot(clip.frame_steps, own, names, ylabel, PLOT_BELOW, **limits)

        def draw(index: int) -> Image.Image:
            frame = ImageOps.contain(clip.frames[index], (width, width), Image.Resampling.BOX)
            canvas = Image.new("RGB", (width, frame.height + PLOT_BELOW[1]), "white")
            canvas.paste(frame, ((width - frame.width) // 2, 0))
            canvas.paste(plot[index], (0, frame.height))
            return canvas

        return dataclasses.replace(clip, frames=LazyFrames(len(plot), draw))

    return list(map(stacked, clips, values))


def _common_format(clips: Sequence[Clip], labels: Sequence[str]) -> tuple[tuple[int, int], float]:
    """The frame size and rate that hold every clip without loss."""
    if not clips or len(clips) != len(labels):
        raise ValueError(
            f"need at least one clip and a label for each, not {len(clips)} clips "
            f"and {len(labels)} labels"
        )
    widths, heights = zip(*(clip.frames[0].size for clip in clips), strict=True)
    return (max(MIN_PANEL_WIDTH, *widths), max(heights)), max(clip.fps for clip in clips)


def _panel(clip: Clip, label: str, size: tuple[int, int], fps: float) -> LazyFrames:
    """The clip fitted to `size` under its caption. A thinned clip repeats frames to reach `fps`."""
    width, height = size
    caption = captions.Caption(label, clip.steps, width)
    last = len(clip.frames) - 1
    repeats = fps / clip.fps

    def captioned(index: int) -> Image.Image:
        frame = clip.frames[index]
        if frame.width > width or frame.height > height:
            frame = ImageOps.contain(frame, size, Image.Resampling.HAMMING)
        panel = Image.new("RGB", (width, captions.HEIGHT + height), "white")
        panel.paste(caption.at(clip.frame_steps[index]))
        left, top = (width - frame.width) // 2, (height - frame.height) // 2
        panel.paste(frame, (left, captions.HEIGHT + top))
        return panel

    return LazyFrames(
        round(len(clip.frames) * repeats), lambda i: captioned(min(last, int((i + 0.5) / repeats)))
    )
