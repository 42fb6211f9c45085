"""Keeping `last.ckpt` and `best.ckpt` up to date, and saving before a signal ends the run."""

import contextlib
import functools
import itertools
import logging
import signal
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from lightning import Trainer

from rl_lightning import files
from rl_lightning.callbacks.base import AgentCallback, run_folder
from rl_lightning.core import checkpoint, saving
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.training.evaluation import SELECTION_STARTS
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)

# The `last.ckpt` that each agent wrote most recently, so that fitting it again replaces that file.
_written: weakref.WeakKeyDictionary[Any, tuple[int, ...]] = weakref.WeakKeyDictionary()


class Interrupted(SystemExit):
    """A signal ended the run, after it was saved. The exit code is 128 plus the signal's number."""


class Checkpoints(AgentCallback):
    """Another run's files in the folder are renamed, as `best-v1.ckpt`, and never replaced.

    Args:
        folder: `checkpoints/` in the logger's folder by default.
        every_seconds: How often to write `last.ckpt`, besides at the end.
    """

    running_order = 100  # it saves what the others did

    def __init__(self, folder: str | Path | None = None, every_seconds: float = 60) -> None:
        self.given_folder, self.every_seconds = folder, every_seconds
        self.handlers: dict[int, Any] = {}
        self.lock = contextlib.ExitStack()

    def setup(self, trainer: Trainer, agent: Algorithm, stage: str) -> None:
        if stage != "fit":
            return
        self.folder = run_folder(trainer, "checkpoints", self.given_folder)
        self.last, self.best = self.folder / "last.ckpt", self.folder / "best.ckpt"
        self.lock.enter_context(files.only_writer(self.folder))

    def teardown(self, *_: Any, **__: Any) -> None:
        self.lock.close()

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        resumed = _identity(Path(trainer.ckpt_path)) if trainer.ckpt_path else _written.get(agent)
        if resumed and resumed == _identity(self.last):
            _written[agent] = resumed
            self._take_back_best(agent)
        else:
            self._set_aside()
        self.saved_time, self.saved_steps, self.best_version = time.monotonic(), -1, 0
        self.signal: int | None = signal.SIGTERM if trainer.received_sigterm else None
        if threading.current_thread() is threading.main_thread():
            self.handlers = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }

    def _take_back_best(self, agent: Algorithm) -> None:
        """A run that was killed may have found a better policy after its last checkpoint."""
        session, best = agent.session, agent.session.best
        try:
            contents = checkpoint.read(self.best)
        except UsageError:  # it is gone or damaged, and `last.ckpt` holds an earlier one
            return
        if contents[checkpoint.KEY]["env_steps"] > agent.env_steps:
            with best.worn(contents["state_dict"]):
                score = session.play(agent.eval_episodes, SELECTION_STARTS).mean(1)
                best.keep(score >= best.score, score)

    def _set_aside(self) -> None:
        for version in itertools.count(1):
            moves = {old: old.with_stem(f"{old.stem}-v{version}") for old in (self.best, self.last)}
            if not any(new.exists() for new in moves.values()):
                break
        for old, new in moves.items():
            if old.exists():
                log.warning(
                    f"{old} is from another run, or further on; it is now {old.rename(new)}."
                )

    def _note(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # the second Ctrl-C doesn't wait
        self.signal = number

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        number = self.signal  # read once: one that arrives during this call waits a block
        if number or trainer.should_stop or time.monotonic() - self.saved_time > self.every_seconds:
            self._save(trainer, agent)
        elif agent.session.best.version != self.best_version:
            # Then a `best.ckpt` with no `last.ckpt` beside it means that someone deleted that.
            self._save_best(agent) if self.last.exists() else self._save(trainer, agent)
        if number:
            raise Interrupted(128 + number)

    def on_train_end(self, trainer: Trainer, agent: Algorithm) -> None:
        if (self.saved_steps, self.best_version) != (agent.env_steps, agent.session.best.version):
            self._save(trainer, agent)
        self._release_signals()

    def on_exception(self, *_: Any) -> None:
        self._release_signals()
        self.lock.close()

    def _release_signals(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _save(self, trainer: Trainer, agent: Algorithm) -> None:
        for logger in trainer.loggers:  # first, so that curves reach as far as any checkpoint does
            getattr(getattr(logger, "experiment", None), "flush", logger.save)()
        trainer.save_checkpoint(self.last, weights_only=False)
        _written[agent] = _identity(self.last)
        self._save_best(agent)
        self.saved_time, self.saved_steps = time.monotonic(), agent.env_steps

    def _save_best(self, agent: Algorithm) -> None:
        best = agent.session.best
        weights = best.weights or agent.state_dict()
        files.write_whole(
            self.best,
            functools.partial(checkpoint.save_weights, saving.header(agent), weights),
        )
        self.best_version = best.version


def _identity(path: Path) -> tuple[int, ...]:
    """What tells this file from any other, even of its name. Empty if it is absent."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else ()
