"""`episodes.csv`: a row for each training episode."""

import csv
from typing import Any

import numpy as np
from lightning import Trainer

from rl_lightning.callbacks.base import AgentCallback, run_folder
from rl_lightning.core.algorithm import Algorithm


class EpisodesCsv(AgentCallback):
    """The file is written anew from the run's state at each start, so a resume repeats no row."""

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        self.path = run_folder(trainer) / "episodes.csv"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.columns: list[str] = []
        self.written = 0
        self._append(agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        if agent.session.episodes.size > self.written:
            self._append(agent)

    def on_train_end(self, trainer: Trainer, agent: Algorithm) -> None:
        agent.session.episodes.drain()
        self._append(agent)

    def on_exception(self, trainer: Trainer, agent: Algorithm, _: BaseException) -> None:
        if hasattr(self, "path") and hasattr(agent, "session"):
            self.on_train_batch_end(trainer, agent)

    def _append(self, agent: Algorithm) -> None:
        episodes = agent.session.episodes
        if self.columns != episodes.columns:  # at first, and when the env first tells of success
            self.columns, self.written = episodes.columns, 0
            with self.path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(self.columns)
        formats = ["%d"] * 4 + ["%.9g"] * (len(self.columns) - 4)
        with self.path.open("a") as file:
            np.savetxt(
                file, episodes.rows[self.written : episodes.size, : len(formats)], formats, ","
            )
        self.written = episodes.size
