"""Learning-rate schedules, counted in environment steps."""

import warnings
from typing import Any

from lightning import Trainer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from rl_lightning.functional import linear_schedule
from rl_lightning.types import UsageError


class Rates:
    """Steps the schedulers of `configure_optimizers`, or a linear decay, once an env step."""

    def __init__(self, trainer: Trainer, decay_steps: int | None, final_factor: float) -> None:
        self.optimizers = trainer.optimizers
        self.schedulers: list[Any] = [config.scheduler for config in trainer.lr_scheduler_configs]
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in self.schedulers):
            raise UsageError(
                "ReduceLROnPlateau is no schedule over env steps; use another scheduler"
            )
        if decay_steps and self.schedulers:
            raise UsageError("set lr_decay_steps or return a scheduler of your own, not both")
        if decay_steps:
            factor = linear_schedule(1, final_factor, decay_steps)
            self.schedulers = [LambdaLR(optimizer, factor) for optimizer in self.optimizers]

    def advance(self, steps: int) -> None:
        for scheduler in self.schedulers:
            if type(scheduler) is LambdaLR:  # a function of the step, so it can skip ahead
                scheduler.last_epoch = steps - 1
            with warnings.catch_warnings(action="ignore"):  # of stepping before the first update
                for _ in range(scheduler.last_epoch, steps):
                    scheduler.step()

    def scheduled(self) -> dict[str, float]:
        return {"lr": self.optimizers[0].param_groups[0]["lr"]} if self.schedulers else {}

    def state_dict(self) -> list[dict[str, Any]]:
        return [scheduler.state_dict() for scheduler in self.schedulers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for scheduler, state in zip(self.schedulers, states, strict=True):
            scheduler.load_state_dict(dict(state))
