"""Learning-rate schedules, counted in environment steps."""

import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from rl_lightning.functional import linear_schedule
from rl_lightning.training.plan import Workload, planned
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)


def stepped_by_epoch(configured: Any) -> list[Any]:
    """Those schedulers that `configure_optimizers` gave the interval "epoch" in so many words."""
    if isinstance(configured, dict) and configured.get("interval") == "epoch":
        return [configured.get("scheduler", configured.get("lr_scheduler"))]
    inner = configured.values() if isinstance(configured, dict) else configured
    is_nested = isinstance(configured, dict | list | tuple)
    return [found for part in inner for found in stepped_by_epoch(part)] if is_nested else []


class Pacing(NamedTuple):
    by_epoch: Sequence[Any]  # the schedulers that step once an epoch
    shares: list[np.ndarray]  # of each optimizer's rates, `[groups, members]`, if members' differ


class Rates:
    """Steps the schedulers of `configure_optimizers`, or a linear decay, once an env step."""

    def __init__(self, trainer: Trainer, work: Workload, pacing: Pacing) -> None:
        self.optimizers = trainer.optimizers
        self.configs = trainer.lr_scheduler_configs
        self.schedulers: list[Any] = [config.scheduler for config in self.configs]
        for config in self.configs:
            config.interval = "epoch" if config.scheduler in pacing.by_epoch else "step"
        if any(config.frequency != 1 for config in self.configs):
            raise UsageError("a scheduler's frequency can't be honoured; scale its own lengths")
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in self.schedulers):
            raise UsageError(
                "ReduceLROnPlateau is no schedule over env steps; use another scheduler"
            )
        self.asked, self.budget = work.lr_decay_steps, work.most_steps
        if self.asked == "auto" and self.schedulers:
            self.asked = None
        if self.asked and self.schedulers:
            raise UsageError("set lr_decay_steps or return a scheduler of your own, not both")
        # A larger budget may stretch it.
        self.decay_steps = planned(self.budget) if self.asked == "auto" else self.asked
        self.finals = torch.as_tensor(work.lr_final_factor, dtype=torch.float64).numpy(force=True)
        self.final_factor, self.steps = float(self.finals.max()), 0
        alike = [np.ones((1, work.seeds))] * len(self.optimizers) * self.finals.ndim
        self.first_shares, device = pacing.shares or alike, trainer.strategy.root_device
        self.shares = [torch.tensor(x, device=device).float() for x in self.first_shares]
        self.saved_decay_steps = self.decay_steps
        self.has_begun = False
        self.factor = 1.0  # by which the groups' rates have fallen

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def begin(self) -> None:
        """After Lightning has loaded the saved rates: the decay may no longer be the saved one."""
        self.has_begun = True
        self._share_decay()
        if self.decay_steps == self.saved_decay_steps:
            return
        if self.decay_steps:
            self.advance(self.steps)
        else:
            for group in self.groups:
                group["lr"] = group.pop("initial_lr", group["lr"])

    def advance(self, steps: int, ends_epoch: bool = False) -> None:
        self.steps = steps
        if self.decay_steps:
            factor = linear_schedule(1, self.final_factor, self.decay_steps)(steps)
            for group in self.groups:
                initial = group.setdefault("initial_lr", group["lr"])
                if self.factor and not math.isclose(group["lr"], initial * self.factor):
                    initial = group["initial_lr"] = group["lr"] / self.factor  # set by a callback
                group["lr"] = initial * factor
            self.factor = factor
            self._share_decay()
        for config, scheduler in zip(self.configs, self.schedulers):
            count = min(steps, self.budget)  # which the last block may pass
            if config.interval == "epoch":
                count = scheduler.last_epoch + ends_epoch
            elif type(scheduler) is LambdaLR:  # a function of the step, so it can skip ahead
                scheduler.last_epoch = count - 1
            if count > getattr(scheduler, "total_steps", count):
                raise UsageError(
                    f"{type(scheduler).__name__} has run out of its {scheduler.total_steps:,} "
                    "steps. It takes one for each env step, so give it the agent's total_steps"
                )
            with warnings.catch_warnings(action="ignore"):  # of stepping before the first update
                for _ in range(scheduler.last_epoch, count):
                    scheduler.step()

    def _share_decay(self) -> None:
        """Where members' rates fall to different ends, the groups follow the highest."""
        if self.finals.ndim and self.decay_steps:
            own = 1 + (self.finals - 1) * min(self.steps / self.decay_steps, 1)
            for shares, first in zip(self.shares, self.first_shares):
                shares.copy_(torch.from_numpy(first * own / own.max()))

    def rescale(self, old: float, new: float) -> None:
        """Follow a change of the agent's `lr`. Each group keeps its share of it."""
        if self.schedulers:
            raise UsageError("lr can't be assigned, as your own scheduler sets the learning rate")
        for group in self.groups:
            group.update({k: new * (group[k] / old) for k in ("lr", "initial_lr") if k in group})

    def extend(self, budget: int) -> None:
        """Follow a change of the budget. The steps that it adds must not come after the decay."""
        before, self.budget = self.budget, budget
        if self.asked == "auto":
            self._decay_over(planned(budget))
        elif self.decay_steps and budget > max(before, self.decay_steps):
            if before > self.decay_steps and self.final_factor:
                return
            log.warning(
                f"The learning rate now falls over {budget:,} steps, not {self.decay_steps:,}, "
                "so that the larger budget is spent learning."
            )
            self._decay_over(budget)

    def _decay_over(self, steps: int) -> None:
        is_new, self.decay_steps = steps != self.decay_steps, steps
        if is_new and self.has_begun:
            self.advance(self.steps)

    def scheduled(self) -> dict[str, Any]:
        shares = self.shares[0][0].numpy(force=True) if self.shares else 1
        return {"lr": self.groups[0]["lr"] * shares} if self.schedulers or self.decay_steps else {}

    def state_dict(self) -> dict[str, Any]:
        decay: dict[str, Any] = {
            "asked": self.asked,
            "decay_steps": self.decay_steps,
            "budget": self.budget,
        }
        decay["final_factor"] = self.final_factor
        return decay | {"schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def load_state_dict(self, state: dict[str, Any], steps: int) -> None:
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(dict(saved))
        self.steps, self.saved_decay_steps = steps, state["decay_steps"]
        if state["decay_steps"]:
            self.factor = linear_schedule(1, state["final_factor"], state["decay_steps"])(steps)
        if state["asked"] == self.asked:
            self.decay_steps = state["decay_steps"]
            budget, self.budget = self.budget, state["budget"]
            self.extend(budget)
