"""A search's result, for the terminal and as files."""

import textwrap
from pathlib import Path
from typing import Any

from rl_lightning.core import config
from rl_lightning.files import safe_name, write_json, write_text
from rl_lightning.media.plots import save_png
from rl_lightning.study import text
from rl_lightning.study.conditions import as_json
from rl_lightning.study.tuning import report
from rl_lightning.study.tuning.findings import Findings
from rl_lightning.study.tuning.search import Trial


class Tuning(Findings):
    """Print it for the findings."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that trains the best again: `Algorithm(env, **settings)`."""
        return self.brief.settings_of(self.best)

    def to_dict(self) -> dict[str, Any]:
        """The contents of `tune.json`."""
        own = ("best", "baseline", "tuned", "improved", "p_value", "verdict", "starting")
        return as_json({name: getattr(self, name) for name in own}) | {
            "objective": self.brief.objective,
            "curves": {side: x.curves for side, x in self.found.confirmation.items()},
            "audits": self.found.audits,
            "matters": {name: effect._asdict() for name, effect in self.effects.items()},
            "seconds": self.found.seconds,
            "trials": list(map(self._described, self.trials)),
        }

    def _described(self, trial: Trial) -> dict[str, Any]:
        scores = trial.scores
        return {
            "number": trial.number,
            "settings": as_json(trial.settings),
            "state": trial.state,
            "score": None if scores.failure else scores.key(self.brief.objective)[0],
            "failure": scores.failure or None,
        }

    def save(self, folder: str | Path, media: bool = True) -> Path:
        """Write `tune.json`, `best.yaml`, `report.html` and, with `media`, the plots."""
        folder = Path(folder).expanduser()
        write_json(folder / "tune.json", self.to_dict())
        comment = "".join(f"# {line}\n" for line in textwrap.wrap(self.verdict, text.WIDTH - 2))
        write_text(folder / "best.yaml", comment + config.write(self.brief.config(self.best)))
        figures = report.figures(self)
        for name, figure in figures.items() if media else ():
            save_png(figure, folder / "media" / f"{safe_name(name)}.png")
        write_text(folder / "report.html", report.html(self, figures))
        return folder

    def __repr__(self) -> str:
        return "\n\n".join(
            [
                text.wrapped(self.subject),
                "\n".join(map(text.wrapped, [self.verdict, *self.remarks])),
                text.aligned(*self.settings_table()),
                text.aligned(*self.confirmation_table()),
            ]
        )
