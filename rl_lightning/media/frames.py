"""Frames are RGB Pillow images, made when asked for so that few exist at any moment."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

# Browsers play a GIF delay under 20 ms as 100 ms.
MAX_FPS = 50


class Animation(NamedTuple):
    """Frames of one size (images, or uint8 arrays [H, W, 3]) and the rate they play at."""

    frames: Iterable[Image.Image | np.ndarray]
    fps: float


class LazyFrames(Sequence[Image.Image]):
    """A sequence whose frame `i` is `draw(i)`. It keeps no frame."""

    def __init__(self, length: int, draw: Callable[[int], Image.Image]) -> None:
        self._indices = range(length)
        self._draw = draw

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            chosen = self._indices[index]
            return LazyFrames(len(chosen), lambda i: self._draw(chosen[i]))
        return self._draw(self._indices[index])

    def __iter__(self) -> Iterator[Image.Image]:
        # The inherited one would take an IndexError inside `draw` for the end of the sequence.
        return map(self._draw, self._indices)
