"""Keeping Lightning's own counters in step with a session. Only this file writes to its loops."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rl_lightning.training.plan import Workload

NEVER = 2**62


def set_logging_step(trainer: Any, env_steps: int) -> None:
    """What `self.log` and Lightning's monitors plot against."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = env_steps


@contextlib.contextmanager
def estimating_env_steps(trainer: Any, work: Workload, block_steps: int) -> Iterator[None]:
    """Inside, `estimated_stepping_batches` is how often a scheduler will be stepped."""
    loop, before = trainer.fit_loop, (trainer.max_epochs, trainer.max_steps)
    by_limits = (before[0] * work.epoch_steps(block_steps), before[1] * block_steps)
    loop.max_epochs = -1
    loop.epoch_loop.max_steps = min(n for n in (work.most_steps, *by_limits) if n > 0)
    try:
        yield
    finally:
        loop.max_epochs, loop.epoch_loop.max_steps = before


class Counters:
    """What it changes in the Trainer is put back through `undo`."""

    def __init__(self, trainer: Any, blocks: int, undo: contextlib.ExitStack) -> None:
        self.trainer, self.loop = trainer, trainer.fit_loop.epoch_loop
        self.sets_epochs, self.length = trainer.max_epochs == -1, None
        self.log_every = min(trainer.log_every_n_steps, blocks)
        undo.callback(setattr, trainer, "log_every_n_steps", trainer.log_every_n_steps)
        trainer.log_every_n_steps = min(self.log_every, 1)

    def expect(self, blocks: int, epochs: int) -> None:
        """For a progress bar: how many more blocks this epoch is likely to have, and epochs."""
        fit = self.trainer.fit_loop
        self.trainer.val_check_batch, self.length = NEVER, self.length or fit.max_batches
        done = self.loop.batch_progress.current.ready if fit.restarting else 0
        fit.max_batches = min(self.length, done + max(1, blocks))
        if self.sets_epochs:
            fit.max_epochs = self.trainer.current_epoch + max(1, epochs)

    def begin_block(self, env_steps: int) -> None:
        trainer = self.trainer
        if self.length:
            trainer.fit_loop.max_batches, self.length = self.length, None
        set_logging_step(trainer, env_steps)
        if self.log_every:  # Lightning would test env steps, which go up in strides, against it
            is_due = (self.loop.global_step + 1) % self.log_every == 0
            trainer.log_every_n_steps = 1 if is_due else NEVER

    def end_block(self, env_steps: int, validate: bool) -> None:
        # This is global_step, which drives max_steps and checkpoints. By itself it counts only
        # the steps of Lightning's wrapped optimizers, which are too slow for us.
        steps = self.loop.manual_optimization.optim_step_progress
        steps.increment_ready()
        steps.increment_completed()
        set_logging_step(self.trainer, env_steps)
        self.trainer.val_check_batch = 1 if validate else NEVER

    def end_epoch(self) -> None:
        """The budget ends a run, and never a count of epochs that was only expected."""
        if self.sets_epochs and not self.trainer.should_stop:
            fit = self.trainer.fit_loop
            fit.max_epochs = max(fit.max_epochs, fit.epoch_progress.current.processed + 1)
