"""A search's report: the confirmation, the return against each setting, and the best trials."""

import numpy as np
from matplotlib.figure import Figure

from rl_lightning.media import plots
from rl_lightning.study import page
from rl_lightning.study.text import number
from rl_lightning.study.tuning.findings import MEASURES, Findings, shown
from rl_lightning.study.tuning.search import STARTING, TUNED, Trial
from rl_lightning.study.tuning.space import Choice
from rl_lightning.study.tuning.trial import MARKS

LISTED = 10
TICKS = 5


def figures(tuning: Findings) -> dict[str, Figure]:
    against = {f"return against {name}": _against(tuning, name) for name in tuning.effects}
    return {"confirmation": _confirmation(tuning)} | against


def html(tuning: Findings, figures: dict[str, Figure]) -> str:
    brief = tuning.brief
    lead, *pictures = (page.picture(x, name, keep_legend=True) for name, x in figures.items())
    note = (
        "Each cell has the median of the fresh seeds, and their range. The verdict comes from a "
        "two-sided Mann-Whitney test at 5%."
    )
    matters = (
        "Matters is the share of the variance in the trials' ranks that a setting explains alone."
    )
    against = (
        "A dot for each trial. Those that were dropped stand at their return after a fifth of "
        "their steps; those that failed are left out."
    )
    sections = [
        page.section("The confirmation", note, page.table(*tuning.confirmation_table())),
        page.section("The settings", matters, page.table(*tuning.settings_table())),
        page.section("Return against each setting", against, *pictures),
        page.section("The best trials", "Their own scores are flattered by luck.", _best(tuning)),
        page.section("best.yaml", "", page.facts(brief.config(tuning.best))),
    ]
    return page.page(
        lead,
        sections,
        tuning.remarks,
        question="Are there better settings for",
        env=brief.task.name,
        summary=tuning.subject,
        verdict=tuning.verdict,
        outcome="won" if tuning.improved else "open",
    )


def _confirmation(tuning: Findings) -> Figure:
    steps = tuning.brief.total_steps * np.arange(1, MARKS + 1) / MARKS
    sides = {"Starting": STARTING, "Best": TUNED}
    runs = {
        name: [
            (steps, np.array(y)) for y in tuning.found.confirmation[side].curves if None not in y
        ]
        for name, side in sides.items()
    }
    return plots.compare_curves(runs, "Env steps", "True return", "On fresh seeds")


def _against(tuning: Findings, name: str) -> Figure:
    objective, own = tuning.brief.objective, tuning.brief.space[name]

    def points(trials: list[Trial]) -> np.ndarray:
        return np.reshape([(x.places[name], x.scores.key(objective)[0]) for x in trials], (-1, 2))

    groups = {
        "Dropped": points([x for x in tuning.trials if x.state == "dropped"]),
        "Finished": points([x for x in tuning.trials if x.state == "finished"]),
        "Winner": points([tuning.found.winner]),
    }
    figure = plots.scatter(groups, name, MEASURES[objective].capitalize(), sizes=(36, 170))
    figure.set_figheight(3.6)
    places = range(len(own.values)) if isinstance(own, Choice) else np.linspace(0, 1, TICKS)
    figure.axes[0].set_xticks(places, [shown(own.at(x))[:24] for x in places], parse_math=False)
    return figure


def _best(tuning: Findings) -> str:
    objective = tuning.brief.objective
    finished = [trial for trial in tuning.trials if trial.state == "finished"]
    finished.sort(key=lambda trial: trial.key(objective), reverse=True)
    rows = [
        [f"Trial {x.number}", number(x.scores.key(objective)[0]), *map(shown, x.settings.values())]
        for x in finished[:LISTED]
    ]
    headings = ["", "Score", *tuning.brief.space]
    return page.table(headings, [[(cell, "") for cell in row] for row in rows])
