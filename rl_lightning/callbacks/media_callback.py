"""What the callbacks that make pictures have in common."""

import logging
import weakref
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from rl_lightning.engine import RandomStream
from rl_lightning.media.clips import CannotRender, Clip, film
from rl_lightning.media.tensorboard import log_image

log = logging.getLogger(__name__)

_told_of_no_gif: weakref.WeakSet[Trainer] = weakref.WeakSet()


class MediaCallback(Callback):
    """When training ends, makes files in `media/` and shows them in TensorBoard.

    `paths` then maps each one's file name to where it is.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = folder
        self.paths: dict[str, Path] = {}

    def make(self, agent: Any, folder: Path) -> None:
        """Write the files into `folder`, and `note` each."""
        raise NotImplementedError

    def note(self, path: Path) -> None:
        self.paths[path.name] = path

    def on_train_end(self, trainer: Trainer, agent: Any) -> None:
        self.paths = {}
        try:
            with RandomStream(agent.seed, 4):
                self.make(agent, Path(self.folder or Path(trainer.log_dir or ".", "media")))
        except CannotRender as reason:
            if trainer not in _told_of_no_gif:
                log.warning(f"There is no GIF: {reason}")
            _told_of_no_gif.add(trainer)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                for name, path in self.paths.items():
                    log_image(logger.experiment, f"media/{name}", path, agent.env_steps)


def best_of(agent: Any, member: int) -> Any:
    """One seed's agent at its best evaluation, or as it is if it has had none."""
    return agent.member(member, agent.session.best.weights if hasattr(agent, "session") else None)


def film_episode(agent: Any, start: int, policy: Any = None) -> Clip:
    """One episode in real Gymnasium, played by `policy` or else by the agent."""
    with agent.task.make(render=True) as env:
        return film(env, policy or agent.predict, start)
