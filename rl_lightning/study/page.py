"""The frame of a report: one page that needs no other file, no script and no network.

Every piece of text passes through `escape` in the function that puts it in a tag.
"""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from matplotlib.figure import Figure

from rl_lightning.study.text import Cell

NARROW_INCHES = 4


def page(lead: str, sections: Sequence[str], warnings: Sequence[str], **texts: str) -> str:
    """`lead` is the verdict's picture.

    `texts` are the `question` about the `env`, a `summary`, the `verdict` and its `outcome`.
    """
    here = files(__package__)
    return Template((here / "page.html").read_text("utf-8")).substitute(
        {name: escape(text) for name, text in texts.items()},
        style=(here / "page.css").read_text("utf-8"),
        warnings="".join(f'<p class="warning">{escape(text)}</p>' for text in warnings),
        lead=lead,
        sections="\n".join(sections),
    )


def section(title: str, note: str, *parts: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{aside(note)}{''.join(parts)}</section>"


def aside(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def animation(gif: Path, alt: str) -> str:
    return f'<img src="{uri("gif", gif.read_bytes())}" alt="{escape(alt)}">'


def facts(values: Mapping[str, Any]) -> str:
    """Settings, less those that are None."""

    def shown(value: Any) -> str:
        return escape(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))

    given = {escape(name): shown(x) for name, x in values.items() if x is not None}
    return f"<dl>{''.join(f'<div><dt>{k}</dt><dd>{x}</dd></div>' for k, x in given.items())}</dl>"


def table(
    headings: list[str], rows: list[list[Cell]], keys: list[str] | None = None, stacks: bool = True
) -> str:
    """If it `stacks`, a narrow screen shows each cell on a line, beside its heading."""
    body, headings = "", list(map(escape, headings))
    for key, ((name, _), *cells) in zip(keys or [""] * len(rows), rows):
        body += f'<tr><th scope="row">{key}{escape(name)}</th>'
        for heading, (value, beside) in zip(headings[1:], cells):
            body += (
                f'<td data-heading="{heading}"><span>{escape(value)} '
                f"<small>{escape(beside)}</small></span></td>"
            )
        body += "</tr>"
    head = "".join(f'<th data-heading="{heading}">{heading}</th>' for heading in headings)
    kind = "stacks" if stacks else "across"
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def picture(figure: Figure, alt: str, keep_legend: bool = False) -> str:
    """Drawn twice, as shrinking a wide plot to a phone would make its text unreadable."""
    if not keep_legend:
        figure.legends.clear()  # the page's own legend can wrap
        figure.axes[0].set_title("")
    height = figure.get_figheight()
    figure.set_size_inches(9, height)
    wide = _png(figure)
    figure.set_size_inches(NARROW_INCHES, min(height, max(3.2, height - 1.3)))
    return (
        f'<picture><source media="(max-width: 640px)" srcset="{_png(figure)}">'
        f'<img class="plot" src="{wide}" alt="{escape(alt)}"></picture>'
    )


def still(figure: Figure, alt: str) -> str:
    return f'<img class="plot" src="{_png(figure, 100)}" alt="{escape(alt)}">'


def _png(figure: Figure, dpi: int = 170) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=dpi)
    return uri("png", data.getvalue())


def uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
