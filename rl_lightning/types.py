"""The tuples of tensors that pass between the parts, and the errors that users see."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from torch import Tensor

EnvLike = str | Callable[..., Any] | gym.Env | Any
"""A Gymnasium id or `"file.py:name"`; an env or a `TensorEnv`; or a class or function for one."""

Loss = Tensor | tuple[Tensor, dict[str, Tensor]]
"""What to minimise, alone or with metrics to log under `train/`."""


InfoKey = str | tuple[str, float]
"""A key that the env must give at some step, and is 0 at the others; or a key and its default."""

SUCCESS_KEYS = ("is_success", "success")
SUCCESS = "is_success or success"  # either, at an episode's last step


def name_of_key(key: InfoKey) -> str:
    return key if isinstance(key, str) else key[0]


class Info(dict[Any, Tensor]):
    """The keys of `info` that are in use, each as a float tensor with a value for each step."""

    def get(self, key: str, default: float = 0.0) -> Tensor:  # type: ignore[override]
        return self[key, float(default)]

    def number(self, key: InfoKey) -> Tensor:
        """`self[key]`, of one that is known to be no array."""
        return self[key]

    def __missing__(self, key: InfoKey) -> Tensor:
        raise UsageError(
            f"info[{name_of_key(key)!r}] isn't carried, as no term read it when the reward was "
            "tried; read it at every call, even if its weight is 0 for now"
        )


class Transition(NamedTuple):
    """A batch of steps. `next_obs` is the true successor, never a reset observation."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor
    info: Info = Info()


class Batch(NamedTuple):
    """A replay minibatch `[B, ...]` of transitions that each span up to `n_step` steps."""

    obs: Tensor
    action: Tensor
    reward: Tensor  # discounted sum over the k steps spanned
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor
    discount: Tensor  # gamma ** k
    weight: Tensor  # importance weight; 1 unless replay is prioritised


class Rollout(NamedTuple):
    """Consecutive steps `[T, E, ...]` of `E` envs, all played by the current policy."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor  # False on the padding that follows a whole episode


class Axis(NamedTuple):
    label: str
    low: float
    high: float


class UsageError(ValueError):
    """Input that can't work. The message names the cause and the way out."""


class NonFiniteError(FloatingPointError):
    """A NaN or an infinity turned up in training. The message names step, seed and source."""


class StaleTraceError(RuntimeError):
    """Compiled code went on with a value that had changed. Nothing trained on it was saved."""


class WriteError(OSError):
    """A file could not be written. Any earlier version of it is still whole."""


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor in nested tuples, lists and dicts.

    It runs several times an update, where the libraries' general versions cost ten times more.
    """
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        mapped = {key: map_tensors(function, item) for key, item in value.items()}
        return Info(mapped) if isinstance(value, Info) else mapped
    return value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dicts, in order."""
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found
