"""Keeping `last.ckpt` and `best.ckpt` up to date, and saving before a signal ends the run."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from rl_lightning.algorithms import checkpoint


class Interrupted(SystemExit):
    """A signal ended the run, after it was saved. The exit code is 128 plus the signal's number."""


class Checkpoints(Callback):
    """List it after the other callbacks, so that their state is current when it saves.

    Args:
        folder: `checkpoints/` in the logger's folder by default.
        every_seconds: How often to write `last.ckpt`, besides at the end.
    """

    def __init__(self, folder: str | Path | None = None, every_seconds: float = 60) -> None:
        self.given_folder, self.every_seconds = folder, every_seconds
        self.handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        self.folder = Path(self.given_folder or Path(trainer.log_dir or ".", "checkpoints"))
        self.saved_time, self.saved_steps, self.best_version = time.monotonic(), -1, 0
        self.signal: int | None = signal.SIGTERM if trainer.received_sigterm else None
        if threading.current_thread() is threading.main_thread():
            self.handlers = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }

    def _note(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # the second Ctrl-C doesn't wait
        self.signal = number

    def on_train_batch_end(self, trainer: Trainer, agent: Any, *_: Any) -> None:
        number = self.signal  # read once: one that arrives during this call waits a block
        if number or trainer.should_stop or time.monotonic() - self.saved_time > self.every_seconds:
            self._save(trainer, agent)
        elif agent.session.best.version != self.best_version:
            self._save_best(agent)
        if number:
            raise Interrupted(128 + number)

    def on_train_end(self, trainer: Trainer, agent: Any) -> None:
        if self.saved_steps != agent.env_steps:
            self._save(trainer, agent)
        self._release_signals()

    def on_exception(self, *_: Any) -> None:
        self._release_signals()

    def _release_signals(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _save(self, trainer: Trainer, agent: Any) -> None:
        for logger in trainer.loggers:  # first, so that curves reach as far as any checkpoint does
            getattr(getattr(logger, "experiment", None), "flush", logger.save)()
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        self._save_best(agent)
        self.saved_time, self.saved_steps = time.monotonic(), agent.env_steps

    def _save_best(self, agent: Any) -> None:
        best = agent.session.best
        contents = checkpoint.weights_only(agent, best.weights or agent.state_dict())
        checkpoint.write_whole(self.folder / "best.ckpt", lambda file: torch.save(contents, file))
        self.best_version = best.version
