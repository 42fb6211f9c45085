"""One line of text above a frame."""

import functools
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

HEIGHT = 30
MARGIN = 8
FONT_SIZES = (17, 15, 13)
BACKGROUND = (38, 42, 48)


class Caption:
    """Draws "<label>  step N" on a band `width` wide, for any N up to `last_step`."""

    def __init__(self, label: str, last_step: int, width: int) -> None:
        # Fit and draw the label once, so that it holds still while the step counts up.
        label, self._font = _fit(" ".join(label.split()), f"  step {last_step}", width - 2 * MARGIN)
        self._step_left = MARGIN + round(self._font.getlength(f"{label}  ") if label else 0)
        self._band = Image.new("RGB", (width, HEIGHT), BACKGROUND)
        self._write(self._band, MARGIN, label)

    def at(self, step: int) -> Image.Image:
        band = self._band.copy()
        self._write(band, self._step_left, f"step {step}")
        return band

    def _write(self, band: Image.Image, left: int, text: str) -> None:
        ImageDraw.Draw(band).text((left, HEIGHT // 2), text, "white", self._font, anchor="lm")


def _fit(label: str, suffix: str, width: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """Shrink the font, and then shorten the label, until label and suffix fit in `width`."""
    for font in map(_font, FONT_SIZES):
        if font.getlength(label + suffix) <= width:
            return label, font
    label = label[: width // 3]  # Letters are wider than that; measuring each cut is slow.
    while label and font.getlength(f"{label}…{suffix}") > width:
        label = label[:-1]
    return f"{label}…", font


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # The plots' font. Pillow's built-in one has no Greek.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
