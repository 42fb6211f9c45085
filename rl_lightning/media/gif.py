"""Write a looping GIF one frame at a time.

`imageio.mimsave` holds every frame until the end and quantises each in full. Here imageio
compresses only the pixels that changed since the frame before, with a palette of their own, and
the result goes straight to the file. The blocks around it are those of the GIF89a specification.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image

from rl_lightning.files import write_whole
from rl_lightning.media.frames import MAX_FPS, Animation
from rl_lightning.media.palette import quantise

TICKS_PER_SECOND = 100  # A GIF's delays are whole hundredths of a second.
MIN_DELAY = TICKS_PER_SECOND // MAX_FPS
UNCHANGED = 255  # The transparent index, through which the frame before shows.
LOOP_FOREVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
TRAILER = b";"


def write_gif(path: Path, animation: Animation) -> Path:
    """Write `animation` to `path`, in real time, dropping frames above `MAX_FPS`."""
    if not animation.fps > 0:
        raise ValueError(f"fps must be positive, not {animation.fps}")
    return write_whole(path, lambda file: file.writelines(_blocks(animation)))


def _blocks(animation: Animation) -> Iterator[bytes]:
    previous = None
    for frame, delay in _with_delays(animation):
        image = Image.fromarray(frame) if isinstance(frame, np.ndarray) else frame
        # One uint32 a pixel, so that comparing frames is one operation.
        pixels = np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0]
        if previous is None:
            yield b"GIF89a" + struct.pack("<HHBBB", *image.size, 0x70, 0, 0) + LOOP_FOREVER
            changed = np.ones(pixels.shape, bool)
        elif pixels.shape != previous.shape:
            raise ValueError(f"frames differ in size: {previous.shape}, then {pixels.shape}")
        else:
            changed = pixels != previous
        yield _frame_block(pixels, changed, delay)
        previous = pixels
    if previous is None:
        raise ValueError("the animation has no frames")
    yield TRAILER


def _with_delays(animation: Animation) -> Iterator[tuple[Image.Image | np.ndarray, int]]:
    """The frames to show, always with the first and the last, and each one's delay in ticks."""
    clock, skipped = 0, None
    for count, frame in enumerate(animation.frames, start=1):
        # Round the running time, not each delay: 30 fps is then 3, 4, 3 ticks and never drifts.
        delay = round(count * TICKS_PER_SECOND / animation.fps) - clock
        if delay < MIN_DELAY and count > 1:
            skipped = frame
            continue
        delay = max(delay, MIN_DELAY)
        clock, skipped = clock + delay, None
        yield frame, delay
    if skipped is not None:
        yield skipped, MIN_DELAY


def _frame_block(pixels: np.ndarray, changed: np.ndarray, delay: int) -> bytes:
    """The smallest rectangle around the changed pixels, drawn over the frame before."""
    if not changed.any():
        changed = np.ones((1, 1), bool)  # A frame needs at least a pixel to carry its delay.
    rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    indices: np.ndarray = np.full(changed[box].shape, UNCHANGED, np.uint8)
    indices[changed[box]], palette = quantise(pixels[box][changed[box]], limit=UNCHANGED)

    height, width = indices.shape
    keep_with_transparency, own_256_colours = 0x05, 0x87
    return (
        struct.pack("<3sBHBx", b"!\xf9\x04", keep_with_transparency, delay, UNCHANGED)
        + struct.pack("<cHHHHB", b",", columns[0], rows[0], width, height, own_256_colours)
        + palette.tobytes().ljust(256 * 3, b"\0")
        + _compress(indices)
    )


def _compress(indices: np.ndarray) -> bytes:
    """The LZW data of `indices`: a still grey GIF less its header, palette and descriptor."""
    still = iio.imwrite("<bytes>", indices, extension=".gif", optimize=False, interlace=False)
    return still[13 + 256 * 3 + 10 : -len(TRAILER)]
