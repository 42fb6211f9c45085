"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import io
import json
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from matplotlib.figure import Figure

from rl_lightning.media.plots import COLOURS
from rl_lightning.study import pictures, tables
from rl_lightning.study.results import ArmResult, Study
from rl_lightning.study.tables import number

NARROW_INCHES = 4
MAX_OPEN_PAIRS = 10
BORDERS = ("solid", "dashed", "dashed", "dotted")  # as near as CSS comes to the plots' lines


def page(study: Study, gif: Path | None) -> str:
    """Every piece of text passes through `escape` in the function that puts it in a tag."""
    here = files(__package__)
    sections = _findings(study, gif) if study.arms else []
    if study.failed:
        traces = (
            f"<details><summary>{escape(arm.label)}</summary><pre>{escape(arm.traceback)}</pre>"
            "</details>"
            for arm in study.failed
        )
        sections.append(_section("Failed arms", "Resuming the study tries them again.", *traces))
    note = "These are the same for every arm. Each arm has seeds of its own."
    sections.append(_section("Settings", note, _settings(study)))
    return Template((here / "report.html").read_text("utf-8")).substitute(
        style=(here / "report.css").read_text("utf-8"),
        env=escape(study.design.task.name),
        summary=escape(tables.summary(study)),
        outcome="won" if study.winner else "open",
        verdict=escape(study.verdict),
        warnings="".join(f'<p class="warning">{escape(text)}</p>' for text in study.warnings),
        sections="\n".join(sections),
    )


def _findings(study: Study, gif: Path | None) -> list[str]:
    keys = [_key(place, arm) for place, arm in enumerate(study.arms)]
    names = (escape(result.arm.name(str(result.arm.reward))) for result in study.arms)
    legend = "".join(f"<li>{key}{name}</li>" for key, name in zip(keys, names))
    legend = f'<ul class="legend">{legend}</ul>'
    goal = "" if study.design.threshold is None else " The dashed grey line is the threshold."
    sections = [
        _section(
            "Learning curves",
            "The greedy policy's true return, on the same starts for every arm. A line is the "
            f"median seed, and its band holds the middle half of the seeds.{goal}",
            _picture(pictures.curves(study), "True return against env steps, for each arm"),
            legend,
        ),
        _section(
            "Arms",
            "The area under the curve is the mean true return over training. It and the final "
            "return are interquartile means; steps to solve is a median that counts unsolved "
            "seeds. Brackets are 95% intervals. Scale is the mean size of the reward for "
            "a random step: arms far apart in it may suit different learning rates.",
            _table(*tables.arms(study), keys=keys),
        ),
    ]
    if study.pairs:
        pairs = _table(*tables.pairs(study))
        if len(study.pairs) > MAX_OPEN_PAIRS:
            pairs = f"<details><summary>All {len(study.pairs)} pairs</summary>{pairs}</details>"
        sections.append(
            _section(
                "Differences",
                "A dot is one seed's area, and a diamond the arm's, with its interval. "
                "P(improvement) is the chance that a seed of one arm beats a seed of the other. "
                "A difference is clear if its p-value, corrected for the number of pairs, is at "
                "most 0.05. The intervals are not corrected.",
                _picture(pictures.areas(study), "Each seed's area under the curve, by arm"),
                legend,
                pairs,
            )
        )
    if gif:
        note = "Each arm's median seed after training, from the same start."
        if len(study.arms) > pictures.MAX_PANELS:
            note += f" These are the {pictures.MAX_PANELS} arms with the largest areas."
        image = f'<img src="{_uri("gif", gif.read_bytes())}" alt="The arms side by side">'
        sections.append(_section("The policies", note, image, legend))
    note = (
        "A term's share is of all that was paid over training episodes, ignoring sign. Early and "
        "late are mean sums an episode, in the first and the last quarter of training."
    )
    return [*sections, _section("What each term paid", note, *map(_terms, keys, study.arms))]


def _section(title: str, note: str, *parts: str) -> str:
    return f'<section><h2>{title}</h2><p class="note">{escape(note)}</p>{"".join(parts)}</section>'


def _key(place: int, arm: ArmResult) -> str:
    """The arm's number, underlined as its curve is drawn."""
    lap, colour = divmod(place, len(COLOURS))
    line = f"{BORDERS[lap % len(BORDERS)]} {COLOURS[colour]}"
    return f'<span class="key" style="border-bottom: 4px {line}">{arm.arm.number}</span>'


def _table(
    headings: list[str], rows: list[list[tables.Cell]], keys: list[str] | None = None
) -> str:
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


def _terms(key: str, arm: ArmResult) -> str:
    def row(name: str, share: float | None, *values: float | None) -> str:
        bar = "" if share is None else f'{share:.0%}<i style="width: {share:.1%}"></i>'
        cells = "".join(f"<td>{'' if x is None else number(x)}</td>" for x in values)
        return f'<tr><th scope="row">{escape(name)}</th><td class="share">{bar}</td>{cells}</tr>'

    terms = "".join(row(t.name, t.share, t.scale, t.early, t.late) for t in arm.terms)
    totals = row("Shaped return", None, arm.outcome.scale, *arm.trend("shaped_return"))
    totals += row("True return", None, None, *arm.trend("return"))
    flag = '<p class="warning">Shaped return rose while true return fell.</p>' * arm.misaligned
    head = "".join(f"<th>{name}</th>" for name in ("Term", "Share", "Scale", "Early", "Late"))
    return (
        f'<h3>{key}{escape(arm.label)}</h3>{flag}<table class="terms"><thead><tr>{head}</tr>'
        f"</thead><tbody>{terms}</tbody><tfoot>{totals}</tfoot></table>"
    )


def _settings(study: Study) -> str:
    def shown(value: Any) -> str:
        return escape(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))

    first, *others = (arm.settings for arm in study.design.arms)
    shared = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    items = (
        f"<div><dt>{escape(name)}</dt><dd>{shown(value)}</dd></div>"
        for name, value in shared.items()
        if value is not None
    )
    return f"<dl>{''.join(items)}</dl>"


def _picture(figure: Figure, alt: str) -> str:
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
    return _uri("png", data.getvalue())


def _uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
