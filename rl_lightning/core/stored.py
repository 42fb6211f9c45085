"""Settings as files hold them. A value comes back as it was or not at all, never as another."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_lightning.per_seed import PerSeed
from rl_lightning.rewards import Reward

PLAIN = (bool, int, float, str, type(None))
MAX_ARRAY_BYTES = 2**20  # a larger one would swell every checkpoint
MAX_LISTED = 10_000  # numbers of an array that are written out as text
ABSENT, KIND = "not stored", "stored as"


@dataclass(frozen=True)
class NotStored:
    """Stands for the user's code or data, which checkpoints name but don't hold."""

    name: str

    def __str__(self) -> str:
        return self.name


def placeholder(value: Any) -> dict[str, str]:
    name = value.name if isinstance(value, NotStored) else getattr(value, "__name__", None)
    return {ABSENT: name or type(value).__name__}


def to_stored(value: Any) -> Any:
    """`value` in the few types that a checkpoint loaded with `weights_only` can hold."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind in (list, tuple):
        return kind(map(to_stored, value))
    if kind is dict and all(type(key) in PLAIN for key in value):
        return {key: to_stored(item) for key, item in value.items()}
    if kind is PerSeed:
        return repr(value)  # which constructors read
    if isinstance(value, Path):
        return {KIND: "path", "text": str(value)}
    if kind is torch.Tensor and value.nbytes <= MAX_ARRAY_BYTES:
        return value.detach().cpu().clone()
    is_array = kind is np.ndarray or isinstance(value, np.generic)
    if is_array and value.dtype.kind not in "OV" and 0 < value.nbytes <= MAX_ARRAY_BYTES:
        data = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
        shape = value.shape if kind is np.ndarray else None
        return {KIND: "array", "data": data, "dtype": value.dtype.str, "shape": shape}
    return placeholder(value)


def from_stored(value: Any) -> Any:
    """A stored argument, or `NotStored` if any part of it is missing."""
    match value:
        case {"not stored": name}:
            return NotStored(name)
        case {"stored as": "path", "text": text}:
            return Path(text)
        case {"stored as": "array", "data": data, "dtype": dtype, "shape": shape}:
            array = np.frombuffer(data.numpy().tobytes(), dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        case dict():
            items = from_stored(list(value.values()))
            return items if isinstance(items, NotStored) else dict(zip(value, items))
        case list() | tuple():
            items = type(value)(map(from_stored, value))
            return next((x for x in items if isinstance(x, NotStored)), items)
    return value


def plain(value: Any) -> Any:
    """`value` as JSON or YAML would say it. It is for showing and comparing, not for rebuilding."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= MAX_LISTED:
        return plain(value.tolist())
    if type(value) in PLAIN:
        return value
    if isinstance(value, PerSeed):
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {k if type(k) in PLAIN else str(plain(k)): plain(x) for k, x in value.items()}
    return placeholder(value)


def readable(value: Any) -> Any:
    """The same for people and loggers: code and data go by their names."""
    if isinstance(value, Reward):
        return str(value)
    if isinstance(value, dict):
        return {
            key: readable(item) for key, item in zip(plain(dict.fromkeys(value)), value.values())
        }
    shown = plain(value)
    return shown[ABSENT] if isinstance(shown, dict) else shown


def changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """In words, how the `plain` settings that both have differ."""
    return [
        f"{name} was {before[name]!r:.200} and is now {value!r:.200}"
        for name, value in after.items()
        if name in before and _differs(before[name], value)
    ]


def _differs(before: Any, after: Any) -> bool:
    if isinstance(before, list) and isinstance(after, dict) and ABSENT in after:
        return False  # an array that is too long to list is for the fingerprint to judge
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return any(_differs(before[key], after[key]) for key in before)
    return before != after and repr(before) != repr(after)  # NaN equals nothing
