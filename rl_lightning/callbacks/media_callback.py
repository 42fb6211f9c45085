"""What the callbacks that make pictures have in common."""

import contextlib
import functools
import logging
import weakref
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger

from rl_lightning.callbacks.base import AgentCallback, run_folder
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.playing import choose_one
from rl_lightning.engine import RandomStream
from rl_lightning.envs import generators, habits
from rl_lightning.media.clips import CannotRender, Clip, film
from rl_lightning.media.tensorboard import log_image

log = logging.getLogger(__name__)

_told_of_no_gif: weakref.WeakSet[Trainer] = weakref.WeakSet()


class MediaCallback(AgentCallback):
    """When training ends, makes files in `media/` and shows them in TensorBoard or MLflow.

    `paths` then maps each one's file name to where it is.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = folder
        self.paths: dict[str, Path] = {}

    def make(self, agent: Algorithm, folder: Path) -> None:
        """Write the files into `folder`, and `note` each."""
        raise NotImplementedError

    def note(self, path: Path) -> None:
        self.paths[path.name] = path

    def on_train_end(self, trainer: Trainer, agent: Algorithm) -> None:
        self.paths = {}
        try:
            with RandomStream(agent.seed, 4):
                self.make(agent, run_folder(trainer, "media", self.folder))
        except CannotRender as reason:
            if trainer not in _told_of_no_gif:
                log.warning(f"There is no GIF: {reason}")
            _told_of_no_gif.add(trainer)
        for logger in trainer.loggers:
            for name, path in self.paths.items():
                if isinstance(logger, TensorBoardLogger):
                    log_image(logger.experiment, f"media/{name}", path, agent.env_steps)
                elif isinstance(logger, MLFlowLogger):
                    logger.experiment.log_artifact(logger.run_id, str(path), "media")


def best_of(agent: Algorithm, member: int) -> Algorithm:
    """One seed's agent at its best evaluation, or as it is if it has had none."""
    return agent.member(member, agent.session.best.weights if hasattr(agent, "session") else None)


def film_episode(agent: Algorithm, start: int, at_random: bool = False) -> Clip:
    """One episode in the real env. Its observations are flat, as `choose_one` takes them."""
    with generators.seeded(start), contextlib.closing(agent.task.make_reading(True)) as env:
        policy = habits.chooser(env) if at_random else functools.partial(choose_one, agent)
        return film(env, policy, start)
