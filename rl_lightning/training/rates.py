"""Learning-rate schedules, counted in environment steps."""

import logging
import warnings
from typing import Any

from lightning import Trainer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from rl_lightning.functional import linear_schedule
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)


class Rates:
    """Steps the schedulers of `configure_optimizers`, or a linear decay, once an env step."""

    def __init__(
        self, trainer: Trainer, decay_steps: int | None, final_factor: float, budget: int
    ) -> None:
        self.optimizers = trainer.optimizers
        self.schedulers: list[Any] = [config.scheduler for config in trainer.lr_scheduler_configs]
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in self.schedulers):
            raise UsageError(
                "ReduceLROnPlateau is no schedule over env steps; use another scheduler"
            )
        if decay_steps and self.schedulers:
            raise UsageError("set lr_decay_steps or return a scheduler of your own, not both")
        self.asked = self.decay_steps = decay_steps  # a larger budget may stretch the second
        self.final_factor, self.budget, self.steps = final_factor, budget, 0
        self.saved_decay_steps = decay_steps

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def begin(self) -> None:
        """After Lightning has loaded the saved rates: the decay may no longer be the saved one."""
        if self.decay_steps == self.saved_decay_steps:
            return
        if self.decay_steps:
            self.advance(self.steps)
        else:
            for group in self.groups:
                group["lr"] = group.pop("initial_lr", group["lr"])

    def advance(self, steps: int) -> None:
        self.steps = steps
        if self.decay_steps:
            factor = linear_schedule(1, self.final_factor, self.decay_steps)(steps)
            for group in self.groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
        for scheduler in self.schedulers:
            if type(scheduler) is LambdaLR:  # a function of the step, so it can skip ahead
                scheduler.last_epoch = steps - 1
            with warnings.catch_warnings(action="ignore"):  # of stepping before the first update
                for _ in range(scheduler.last_epoch, steps):
                    scheduler.step()

    def rescale(self, old: float, new: float) -> None:
        """Follow a change of the agent's `lr`. Each group keeps its share of it."""
        if self.schedulers:
            raise UsageError("lr can't be assigned, as your own scheduler sets the learning rate")
        for group in self.groups:
            group.update({k: new * (group[k] / old) for k in ("lr", "initial_lr") if k in group})

    def extend(self, budget: int) -> None:
        """Follow a change of the budget. The steps that it adds must not come after the decay."""
        before, self.budget = self.budget, budget
        if not self.decay_steps or budget <= max(before, self.decay_steps):
            return
        if before <= self.decay_steps or not self.final_factor:
            log.warning(
                f"The learning rate now falls over {budget:,} steps, not {self.decay_steps:,}, "
                "so that the larger budget is spent learning."
            )
            self.decay_steps = budget
            self.advance(self.steps)

    def scheduled(self) -> dict[str, float]:
        return {"lr": self.groups[0]["lr"]} if self.schedulers or self.decay_steps else {}

    def state_dict(self) -> dict[str, Any]:
        decay = {"asked": self.asked, "decay_steps": self.decay_steps, "budget": self.budget}
        return decay | {"schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def load_state_dict(self, state: dict[str, Any], steps: int) -> None:
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(dict(saved))
        self.steps, self.saved_decay_steps = steps, state["decay_steps"]
        if state["asked"] == self.asked:
            self.decay_steps, budget, self.budget = (
                state["decay_steps"],
                self.budget,
                state["budget"],
            )
            self.extend(budget)
