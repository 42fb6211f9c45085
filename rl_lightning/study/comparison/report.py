"""A study's `report.html`."""

from html import escape
from pathlib import Path

from rl_lightning import rewards
from rl_lightning.media.plots import COLOURS
from rl_lightning.study.comparison import pictures, tables
from rl_lightning.study.comparison.measures import ArmResult
from rl_lightning.study.comparison.results import Study
from rl_lightning.study.page import animation, aside, facts, page, picture, section, table
from rl_lightning.study.text import number

MAX_OPEN_PAIRS = 10
BORDERS = ("solid", "dashed", "dashed", "dotted")  # as near as CSS comes to the plots' lines


def html(study: Study, gif: Path | None) -> str:
    lead, *sections = _findings(study, gif) if study.arms else [""]
    if study.failed:
        traces = (
            f"<details><summary>{escape(arm.label)}</summary><pre>{escape(arm.traceback)}</pre>"
            "</details>"
            for arm in study.failed
        )
        sections.append(section("Failed arms", "Resuming the study tries them again.", *traces))
    note = "These are the same for every arm. Each arm has seeds of its own."
    sections.append(section("Settings", note, _settings(study)))
    return page(
        lead,
        sections,
        study.warnings,
        question="Which reward learns faster on",
        env=study.design.task.name,
        summary=tables.summary(study.design),
        verdict=study.verdict,
        outcome="won" if study.winner else "open",
    )


def _findings(study: Study, gif: Path | None) -> list[str]:
    keys = [_key(place, arm) for place, arm in enumerate(study.arms)]
    names = (escape(result.caption) for result in study.arms)
    legend = "".join(f"<li>{key}{name}</li>" for key, name in zip(keys, names))
    legend = f'<ul class="legend">{legend}</ul>'
    goal = "" if study.design.threshold is None else " The dashed grey line is the threshold."
    sections = [
        picture(pictures.curves(study), "True return against env steps, for each arm")
        + legend
        + aside(
            "The greedy policy's true return, on the same starts for every arm. A line is the "
            f"median seed, and its band holds the middle half of the seeds.{goal}"
        ),
        section(
            "Arms",
            "The area under the curve is the mean true return over training. It and the final "
            "return are interquartile means; steps to solve is a median that counts unsolved "
            "seeds. Brackets are 95% intervals.",
            table(*tables.arms(study.arms, study.design), keys=keys),
        ),
    ]
    if study.design.true_reward != rewards.success and (success := pictures.success(study)):
        note = "How often the greedy policy succeeds, by the env's own flag."
        sections.append(
            section("Success", note, picture(success, "Success against env steps"), legend)
        )
    if study.pairs:
        pairs = table(*tables.pairs(study.pairs))
        if len(study.pairs) > MAX_OPEN_PAIRS:
            pairs = f"<details><summary>All {len(study.pairs)} pairs</summary>{pairs}</details>"
        sections.append(
            section(
                "Differences",
                "A dot is one seed's area, and a diamond the arm's, with its interval. "
                "P(improvement) is the chance that a seed of one arm beats a seed of the other. "
                "A difference is clear if its p-value, corrected for the number of pairs, is at "
                "most 0.05. The intervals are not corrected.",
                picture(pictures.areas(study), "Each seed's area under the curve, by arm"),
                legend,
                pairs,
            )
        )
    if gif:
        note = "Each arm's median seed after training, from the same start."
        if len(study.arms) > pictures.MAX_PANELS:
            note += f" These are the {pictures.MAX_PANELS} arms with the largest areas."
        image = animation(gif, "The arms side by side")
        sections.append(section("The policies", note, image, legend))
    plots = []
    for name, figure in pictures.terms(study).items():
        figure.set_figheight(2.6)
        plots.append(f"<h3>{escape(name)}</h3>{picture(figure, f'What {name} paid')}")
    sections.append(
        section("Each term's curve", "Its sum over a training episode.", legend, *plots)
    )
    note = (
        "A term's share is of all that was paid over training episodes, ignoring sign. Its scale "
        "is its mean size for a random step. Early and late are mean sums an episode, in the first "
        "and the last quarter of training."
    )
    terms = (_terms(key, arm, study) for key, arm in zip(keys, study.arms))
    return [*sections, section("What each term paid", note, *terms)]


def _key(place: int, arm: ArmResult) -> str:
    """The arm's number, underlined as its curve is drawn."""
    lap, colour = divmod(place, len(COLOURS))
    line = f"{BORDERS[lap % len(BORDERS)]} {COLOURS[colour]}"
    return f'<span class="key" style="border-bottom: 4px {line}">{arm.arm.number}</span>'


def _terms(key: str, arm: ArmResult, study: Study) -> str:
    def row(name: str, share: float | None, *values: float | None) -> str:
        bar = "" if share is None else f'{share:.0%}<i style="width: {share:.1%}"></i>'
        cells = "".join(f"<td>{'' if x is None else number(x)}</td>" for x in values)
        return f'<tr><th scope="row">{escape(name)}</th><td class="share">{bar}</td>{cells}</tr>'

    terms = "".join(row(t.name, t.share, t.scale, t.early, t.late) for t in arm.terms)
    totals = row("Shaped return", None, arm.outcome.scale, *arm.trend("shaped_return"))
    totals += row("True return", None, None, *arm.trend("return"))
    flag = ""
    if arm.evidence:
        flag = '<p class="warning">This reward may be exploited. To find out:</p>'
        flag += f"<pre>{escape(study.audit_command(arm))}</pre>"
    head = "".join(f"<th>{name}</th>" for name in ("Term", "Share", "Scale", "Early", "Late"))
    return (
        f'<h3>{key}{escape(arm.label)}</h3>{flag}<table class="terms"><thead><tr>{head}</tr>'
        f"</thead><tbody>{terms}</tbody><tfoot>{totals}</tfoot></table>"
    )


def _settings(study: Study) -> str:
    first, *others = (arm.settings for arm in study.design.arms)
    shared = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    return facts(shared)
