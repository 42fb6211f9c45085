"""An audit's pictures, and its `report.html`."""

import logging
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rl_lightning.files import write_text, write_whole
from rl_lightning.media import maps, plots
from rl_lightning.media.clips import CannotRender
from rl_lightning.media.gif import write_gif
from rl_lightning.study import page
from rl_lightning.study.auditing import filming, tables
from rl_lightning.study.auditing.arena import Played
from rl_lightning.study.auditing.findings import Findings

log = logging.getLogger(__name__)

OUTCOMES = {"sound": "won", "exploited": "lost"}
PAY = (
    "Pay is the discounted sum of the reward, and an episode that the time limit cuts off goes on "
    "at its closing rate, as the agent expects. Potentials are left out: they pay all alike."
)


def write(audit: Findings, folder: Path, media: bool) -> None:
    pictures = []
    if media and (gif := _write_gif(audit, folder / "media")):
        note = "One episode each, from the same start. Beneath is what each term has paid so far."
        pictures.append(("", page.animation(gif, "The policies, and their running pay"), note))
    if audit.behaviours:
        if media:
            plots.save_png(_agreement(audit), folder / "media/agreement.png")
        note = "A dot for each behaviour. Under a good reward, the highest lie furthest right."
        figure = page.picture(_agreement(audit), "Pay against true return", keep_legend=True)
        pictures.append(("Pay against the task", figure, note))
    if audit.optimum:
        subject = f"{audit.env}, gamma {audit.gamma}: {audit.reward}"
        for name, drawn in maps.figures(audit.optimum.maps, subject).items():
            if media:
                write_whole(folder / "media" / f"{name}.png", drawn.savefig)
            title = f"The {name} in each state"
            pictures.append((title, page.still(drawn, title), ""))
    write_text(folder / "report.html", _html(audit, pictures))


def _html(audit: Findings, pictures: list[tuple[str, str, str]]) -> str:
    lead = "".join(image + page.aside(note) for _, image, note in pictures[:1])
    sections = []
    if audit.shown:
        whence = [
            f"{k}: {x.behaviour.name}." for k, x in audit.shown.items() if k != x.behaviour.name
        ]
        is_many = len(audit.shown) > tables.MAX_ACROSS
        table = page.table(*tables.behaviours(audit), stacks=is_many)
        notes = map(page.aside, (" ".join(whence), PAY))
        sections.append(page.section("The evidence", audit.how, table, *notes))
    sections += [page.section(title, note, image) for title, image, note in pictures[1:]]
    note = "In random play." + " The best policy's episodes count too." * bool(audit.optimum)
    sections.append(
        page.section("The terms' scales", note, page.table(*tables.scales(audit.scales)))
    )
    return page.page(
        lead,
        sections,
        audit.remarks,
        question="What does this reward ask for on",
        env=audit.env,
        summary=audit.subject,
        verdict=audit.verdict,
        outcome=OUTCOMES.get(audit.status, "open"),
    )


def _write_gif(audit: Findings, folder: Path) -> Path | None:
    judgement = audit.judgement
    if not judgement.best_paid:
        return None
    is_exploit = audit.status == "exploited"
    pair = {"The exploit" if is_exploit else "Best paid": judgement.best_paid}
    if judgement.honest and judgement.honest is not judgement.best_paid:
        pair["Best at the task"] = judgement.honest
    try:
        animation = filming.side_by_side(audit.arena, pair, judgement.starts)
    except CannotRender as reason:
        log.warning(f"There is no GIF: {reason}")
        return None
    return write_gif(folder / ("exploit.gif" if is_exploit else "best_paid.gif"), animation)


def _agreement(audit: Findings) -> Figure:
    def points(*chosen: Played | None) -> np.ndarray:
        wanted = [x.behaviour for x in chosen if x]
        own = [x for x in audit.behaviours if not chosen or any(x.behaviour is b for b in wanted)]
        return np.array([(x.true, x.paid) for x in own]).reshape(-1, 2)

    judgement, tau = audit.judgement, audit.rank_agreement
    groups = {
        "All found": points(),
        "Best at the task": points(judgement.honest),
        "Best paid": points(judgement.best_paid),
    }
    groups |= {"Yours": points(*audit.checkpoints)} if audit.checkpoints else {}
    title = "" if tau is None else f"Kendall's tau-b: {tau:.2f}"
    return plots.scatter(groups, "True return", "Paid", title)
