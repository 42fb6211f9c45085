"""A search's record on disk. A resumed search goes through it again, and trains what it lacks."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

from rl_lightning.core import fingerprint, stored
from rl_lightning.core.formats import FORMAT
from rl_lightning.core.saving import kept_defaults
from rl_lightning.files import write_json
from rl_lightning.study.tuning.brief import Brief
from rl_lightning.study.tuning.trial import Scores
from rl_lightning.types import UsageError

FILE = "search.json"


class Ledger:
    def __init__(self, brief: Brief, folder: Path | None, resume: bool) -> None:
        self.file = folder and folder / FILE
        start = brief.starting
        self.design = {"settings": brief.described(), "defaults": start.defaults}
        self.design |= {"code": start.code, "payments": start.payments}  # type: ignore[dict-item]
        self.rounds: list[list[dict[str, float]]] = []  # each trial's places
        self.ended: list[float] = []  # `seconds`, as each round did
        self.scores: dict[str, dict[str, Scores]] = {}  # by stage, and then by trial
        self.audits: dict[str, dict[str, Any]] = {}  # by reward
        self.began = time.perf_counter()
        if self.file and self.file.exists():
            if not resume:
                raise UsageError(
                    f"{folder} holds a search already; resume it, or choose another log_dir"
                )
            self._load(self.file, brief)
        self.save()

    @property
    def seconds(self) -> float:
        """Over all resumes."""
        return time.perf_counter() - self.began

    def save(self) -> None:
        """An exception is left out, as its cause may be gone by the time of a resume."""
        if self.file:
            scores = {
                stage: {trial: x._asdict() for trial, x in own.items() if not x.error}
                for stage, own in self.scores.items()
            }
            kept = {k: getattr(self, k) for k in ("design", "rounds", "ended", "audits", "seconds")}
            write_json(self.file, {"format": FORMAT, **kept, "scores": scores})

    def _load(self, file: Path, brief: Brief) -> None:
        try:
            saved = json.loads(file.read_bytes())
            if saved["format"] > FORMAT:
                raise UsageError(f"{file} has format {saved['format']}; upgrade rl_lightning")
            self.rounds, self.ended, self.audits = saved["rounds"], saved["ended"], saved["audits"]
            self.began -= saved["seconds"]
            self.scores = {
                stage: {trial: Scores(**x) for trial, x in own.items()}
                for stage, own in saved["scores"].items()
            }
            now, self.design = self.design, saved["design"]
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"can't read {file}: {error!r}") from None
        kept = kept_defaults(self.design["defaults"], now["defaults"])
        changes = stored.changes(self.design["settings"], now["settings"] | kept)
        changes += [
            f"{x} has been edited" for x in fingerprint.edits(self.design["code"], now["code"])
        ]
        if not changes and self.design["payments"] != now["payments"]:
            changes = ["the reward pays differently"]
        if changes:
            raise UsageError(f"can't resume this search, as {'; '.join(changes)}")
        brief.starting = dataclasses.replace(brief.starting, defaults=now["defaults"] | kept)
