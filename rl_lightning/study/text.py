"""Numbers, tables and paragraphs for a terminal 100 columns wide."""

import itertools
import sys
import textwrap

from tqdm import tqdm

Cell = tuple[str, str]  # a value, and its interval or another aside
Table = tuple[list[str], list[list[Cell]]]  # headings and rows

WIDTH = 100
GUTTER = "  "
MISSING = "n/a"


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    if 10 <= abs(value) < 1e7:
        return f"{value:,.1f}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def progress(doing: str, total: int, unit: str, is_shown: bool) -> tqdm:
    """A bar, which is drawn seldom where it goes to a log."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        desc=doing,
        total=total,
        unit=unit,
        dynamic_ncols=True,
        mininterval=interval,
        disable=not is_shown,
    )


def wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def aligned(headings: list[str], rows: list[list[Cell]]) -> str:
    """If it is too wide, the asides go beneath their values, and then the widest columns wrap."""
    cells = [[[" ".join(cell).strip()] for cell in row] for row in rows]
    room = WIDTH - len(GUTTER) * (len(headings) - 1)

    def widths_of(lines: list[list[list[str]]]) -> list[int]:
        columns = zip([[heading] for heading in headings], *lines)
        return [max(len(line) for cell in column for line in cell) for column in columns]

    if sum(widths_of(cells)) > room:
        cells = [[[line for line in cell if line] or [""] for cell in row] for row in rows]
    widths = widths_of(cells)
    while sum(widths) > room:
        widths[widths.index(max(widths))] -= 1

    lines = []
    for row in ([[heading] for heading in headings], [["-" * w] for w in widths], *cells):
        parts = [
            [piece for line in cell for piece in textwrap.wrap(line, w, break_on_hyphens=False)]
            for cell, w in zip(row, widths)
        ]
        for line in itertools.zip_longest(*parts, fillvalue=""):
            lines.append(GUTTER.join(map(str.ljust, line, widths)).rstrip())
    return "\n".join(lines)
