"""The frame of a report: one page that needs no other file, no script and no network.

Every piece of text passes through `escape` in the function that puts it in a tag.
"""

import base64
import io
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from matplotlib.figure import Figure

Cell = tuple[str, str]  # a value, and its interval or another aside

NARROW_INCHES = 4


def page(sections: Sequence[str], warnings: Sequence[str], **texts: str) -> str:
    """`texts` are the `question` about the `env`, a `summary`, the `verdict` and its `outcome`."""
    here = files(__package__)
    return Template((here / "page.html").read_text("utf-8")).substitute(
        {name: escape(text) for name, text in texts.items()},
        style=(here / "page.css").read_text("utf-8"),
        warnings="".join(f'<p class="warning">{escape(text)}</p>' for text in warnings),
        sections="\n".join(sections),
    )


def section(title: str, note: str, *parts: str) -> str:
    return f'<section><h2>{title}</h2><p class="note">{escape(note)}</p>{"".join(parts)}</section>'


def table(headings: list[str], rows: list[list[Cell]], keys: list[str] | None = None) -> str:
    """Each cell carries its heading, which a narrow screen shows beside it."""
    body = ""
    for key, ((name, _), *cells) in zip(keys or [""] * len(rows), rows):
        body += f'<tr><th scope="row">{key}{escape(name)}</th>'
        for heading, (value, aside) in zip(headings[1:], cells):
            body += (
                f'<td data-heading="{heading}"><span>{escape(value)} '
                f"<small>{escape(aside)}</small></span></td>"
            )
        body += "</tr>"
    head = "".join(f'<th data-heading="{heading}">{heading}</th>' for heading in headings)
    return f'<table class="stacks"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def picture(figure: Figure, alt: str) -> str:
    """Drawn twice, as shrinking a wide plot to a phone would make its text unreadable."""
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


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=170)
    return uri("png", data.getvalue())


def uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
