"""Assigning a setting of a built agent, as a callback may: it holds everywhere, or it raises."""

import functools
import inspect
from collections.abc import Collection
from typing import Any

import gymnasium as gym
from torch import nn
from torch.optim import Optimizer

from rl_lightning.core.settings import fitted
from rl_lightning.engine.authors import is_ours
from rl_lightning.types import UsageError

ASSIGNABLE = {
    *("total_steps", "total_episodes", "eval_every", "check_finite", "reward", "gamma"),
    *("lr", "max_grad_norm", "tau", "target_sync", "error", "policy_delay", "target_entropy"),
    *("exploration_noise", "target_noise", "target_noise_clip", "entropy_weight"),
    *("value_weight", "gae_lambda", "clip", "normalize_advantage"),
}
"""The built-in settings that are read where they are used. The others shape what gets built."""


@functools.cache
def _built_in_hints(cls: type) -> dict[str, Any]:
    return {
        name: parameter.annotation
        for parent in reversed(cls.__mro__)
        if is_ours(parent.__module__) and "__init__" in vars(parent)
        for name, parameter in inspect.signature(vars(parent)["__init__"]).parameters.items()
    }


def is_setting(value: Any) -> bool:
    """A subclass is free to keep its own `self.optimizer`, `self.network` or `self.env`."""
    return not isinstance(value, Optimizer | nn.Module | gym.Env)


def admitted(agent: Any, name: str, value: Any, fixed: Collection[str]) -> Any:
    """The value to assign, or an error if it would be passed over. `fixed` can't change now."""
    cls: type = type(agent)
    hints = _built_in_hints(cls)
    if name not in hints and hasattr(agent, name):
        return value  # a subclass's own, which its hooks read
    if name not in hints or name not in ASSIGNABLE:
        raise UsageError(
            f"{name} can't be assigned, as the agent was built with it; give it to the constructor"
        )
    if name in fixed:
        way_out = "let a term read a weight that you change" if name == "reward" else "start anew"
        raise UsageError(
            f"{name} can't be assigned once training has begun, as the steps that are stored and "
            f"logged were paid with the old one; {way_out}"
        )
    return fitted(name, value, hints[name])
