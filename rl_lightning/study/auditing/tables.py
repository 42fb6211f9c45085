"""An audit's numbers as rows of text, for the terminal and the report alike."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np

from rl_lightning.study.auditing.findings import Findings
from rl_lightning.study.auditing.scales import Scale
from rl_lightning.study.text import Table, number

MAX_ACROSS = 4


def behaviours(found: Findings) -> Table:
    """A column for each, with what each term pays it; of many, a row for each, without."""
    arena, shown = found.arena, found.shown
    tallies = [played.tally for played in shown.values()]
    names = [_brief(name, shown) for name in shown]

    def row(field: str, spec: str = "") -> list[str]:
        means = (np.mean(getattr(tally, field)) for tally in tallies)
        return [format(x, spec) if spec else number(x) for x in means]

    rows = {}
    if any(judged := list(map(found.judgement.of, found.checkpoints))):
        rows["Judged"] = [""] * (len(shown) - len(judged)) + judged
    rows["True return"] = row("true")
    rows |= {"Success": row("success", ".0%")} if arena.task.has_success else {}
    rows |= {"Steps": row("steps"), "Ended in time": row("ended", ".0%"), "Paid": row("paid")}
    if len(shown) > MAX_ACROSS:
        lines = zip(names, *rows.values())
        return ["Policy", *rows], [[(cell, "") for cell in line] for line in lines]
    for term, name in enumerate(arena.names if len(arena.names) > 1 else ()):
        rows[f"… by {name}"] = [number(tally.terms[:, term].mean()) for tally in tallies]
    return ["", *names], [[(cell, "") for cell in (name, *own)] for name, own in rows.items()]


def _brief(name: str, every: Iterable[str]) -> str:
    """A checkpoint's path, less the folders that don't tell it from the others."""
    parts = PurePath(name).parts
    endings = (str(PurePath(*parts[-n:])) for n in range(1, len(parts)))
    return next((x for x in endings if sum(other.endswith(x) for other in every) == 1), name)


def scales(sizes: Sequence[Scale]) -> Table:
    rows = [
        [t.name, *map(number, (t.mean, t.deviation, t.low, t.high)), f"{t.share:.0%}"]
        for t in sizes
    ]
    headings = ["Pay a step", "Mean", "Deviation", "Lowest", "Highest", "Share"]
    return headings, [[(cell, "") for cell in row] for row in rows]
