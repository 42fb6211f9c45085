"""Writing a run's curves to its loggers, against environment steps."""

import time
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torchmetrics.aggregation import RunningMean

from rl_lightning.data.episodes import EpisodeLog

BANDED = ("eval/return", "episode/return")
SHOWN = (*BANDED, "eval/success")
SAVE_SECONDS = 5  # a CSVLogger waits for a step that ends in 99, which may never come


class Curves:
    """For several seeds each point is their median; the returns also get their quartiles."""

    def __init__(self, trainer: Trainer, episodes: EpisodeLog, seeds: int) -> None:
        self.trainer, self.episodes, self.seeds = trainer, episodes, seeds
        self.logged = 0  # episodes
        self.recent_return = RunningMean(window=3, nan_strategy="disable")
        self.steps, self.time = 0, time.perf_counter()
        self.saved = -np.inf
        for logger in trainer.loggers:
            if seeds > 1 and isinstance(logger, TensorBoardLogger):
                charts = {tag: ["Margin", [tag, f"{tag}_q25", f"{tag}_q75"]] for tag in BANDED}
                logger.experiment.add_custom_scalars({"median and quartiles of the seeds": charts})

    def write(self, steps: int, values: dict[str, np.ndarray]) -> None:
        """Log `values`, each with a number a seed, and the episodes since the last call."""
        values = values | self._episode_means()
        now = time.perf_counter()
        points = {"speed/steps_per_second": (steps - self.steps) / (now - self.time)}
        self.steps, self.time = steps, now
        for tag, by_seed in values.items():
            points[tag] = float(np.median(by_seed) if len(by_seed) > 1 else by_seed[0])
            if self.seeds > 1 and tag in BANDED:
                quartiles = np.quantile(by_seed, [0.25, 0.75]).tolist()
                points[f"{tag}_q25"], points[f"{tag}_q75"] = quartiles
        if "episode/return" in points:
            self.recent_return.update(torch.tensor(points["episode/return"]))
        self.show(points)
        must_save = now > self.saved + SAVE_SECONDS
        for logger in self.trainer.loggers:
            logger.log_metrics(points, step=steps)
            if must_save:
                logger.save()
                self.saved = now

    def show(self, points: dict[str, float]) -> None:
        """To monitors and the progress bar, as `self.log` would at the cost of a block."""
        tensors = dict(zip(points, torch.tensor(list(points.values()), dtype=torch.float64)))
        self.trainer.callback_metrics.update(tensors)
        self.trainer.logged_metrics.update(tensors)
        shown: dict[str, Any] = {tag: points[tag] for tag in SHOWN if tag in points}
        shown["env_steps"] = f"{self.steps:,}"
        self.trainer.progress_bar_metrics.update(shown)

    def _episode_means(self) -> dict[str, np.ndarray]:
        table = self.episodes.table(since=self.logged)
        self.logged = self.episodes.size
        if not len(table["seed"]):
            return {}
        member = np.unique(table["seed"], return_inverse=True)[1]
        counts = np.bincount(member)
        return {
            name if "/" in name else f"episode/{name}": np.bincount(member, table[name]) / counts
            for name in self.episodes.sums
            if name in table
        }

    def state_dict(self) -> dict[str, Any]:
        return {"logged": self.logged}

    def load_state_dict(self, state: dict[str, Any], steps: int) -> None:
        self.logged, self.steps = state["logged"], steps
