"""Learning rates that differ between members. One optimizer steps all, and each step is scaled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import optim
from torch.optim.lr_scheduler import LRScheduler

from rl_lightning.core.own_values import refusal

NOT_IN_PROPORTION = (optim.ASGD, optim.Rprop)  # their steps, to the learning rate


def configured(agent: Any, hook: Callable[[], Any]) -> tuple[Any, list[np.ndarray]]:
    """What `configure_optimizers` gives the fastest member, and the others' shares of its rates.

    Those are `[groups, members]` for each optimizer; there are none if all rates are the same.
    """
    own = agent.own_values
    if not own.floats:
        return hook(), []

    def of_member(index: int) -> Any:
        with own.worn(agent, index):
            return hook()

    rates, options = zip(*(_described(of_member(index)) for index in range(agent.seeds)))
    for other in options:
        if changed := [name for name, x in options[0].items() if other.get(name) != x]:
            raise refusal(
                list(own.settings),
                f"one optimizer steps every member, and only its rate can differ, not {changed[0]}",
            )
    fastest = int(np.argmax([sum(map(sum, each)) for each in rates]))
    result = of_member(fastest)
    if all(each == rates[0] for each in rates):
        return result, []
    for part in _found(result, optim.Optimizer | LRScheduler):
        if isinstance(part, NOT_IN_PROPORTION) or getattr(part, "eta_min", False):
            why = f"under this {type(part).__name__}, a step is not in proportion to the rate"
            raise refusal(["the learning rate"], why)
    by_group = [np.transpose(each) for each in zip(*rates)]
    return result, [x / np.where(x.any(1), x[:, fastest], 1)[:, None] for x in by_group]


def _described(result: Any) -> tuple[list[list[float]], dict[str, str]]:
    """Each group's rate, and all the other options of the optimizers and schedulers."""
    optimizers = _found(result, optim.Optimizer)
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    holders = groups + [vars(scheduler) for scheduler in _found(result, LRScheduler)]
    options = {
        f"{name} (in part {i + 1})" if i else name: repr(value)
        for i, holder in enumerate(holders)
        for name, value in holder.items()
        if isinstance(value, float | tuple) and not name.endswith("lr")
    }
    return [[float(g["lr"]) for g in o.param_groups] for o in optimizers], options


def _found(result: Any, kind: Any) -> list[Any]:
    if isinstance(result, dict | list | tuple):
        parts = result.values() if isinstance(result, dict) else result
        return [x for part in parts for x in _found(part, kind)]
    return [result] if isinstance(result, kind) else []
