"""Observation spaces as flat vectors and back, and spaces as plain data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl_lightning.types import UsageError

UNBOUNDED = 1e9  # envs write "no bound" as infinity, or as the largest number of their dtype


def flat_dtype(space: Any) -> np.dtype:
    """The smallest of uint8, float32 and float64 that holds its flat observations exactly."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.result_type(np.uint8, *map(flat_dtype, parts))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return np.dtype(np.uint8)  # zeros and ones
    own = spaces.flatten_space(space).dtype or np.dtype(np.float32)
    return next((t for t in map(np.dtype, "Bf") if np.can_cast(own, t)), np.dtype(np.float64))


def flattener(space: Any) -> Callable[[Any], np.ndarray]:
    """From one observation to a flat array of its own, with no number changed.

    It refuses one of another shape, or a category that there isn't. Bounds are not enforced: too
    many are placeholders.
    """
    dtype, read = flat_dtype(space), _reader(space)

    def flat(obs: Any) -> np.ndarray:
        try:
            return read(obs).astype(dtype)
        except (ValueError, TypeError, LookupError) as problem:
            what = f"it has no {problem}" if isinstance(problem, KeyError) else problem
            raise UsageError(
                f"the observation doesn't fit the space {space}: {what}. Correct one or the other"
            ) from None

    return flat


def _reader(space: Any) -> Callable[[Any], np.ndarray]:
    if isinstance(space, spaces.Dict):
        by_key = {key: _reader(inner) for key, inner in space.items()}
        return lambda obs: np.concatenate([read(obs[key]) for key, read in by_key.items()])
    if isinstance(space, spaces.Tuple):
        parts = list(map(_reader, space))
        return lambda obs: np.concatenate([read(x) for read, x in zip(parts, obs, strict=True)])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _one_hot_reader(space)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return lambda obs: np.ravel(spaces.flatten(space, obs))  # type: ignore[arg-type]
    shape, may_wrap = space.shape, flat_dtype(space) == np.uint8

    def read(obs: Any) -> np.ndarray:
        given = np.asarray(obs)
        if given.shape != shape:
            _require_shape(given, shape)
        if may_wrap and given.dtype != np.uint8 and (wrong := given != given.astype("B")).any():
            raise ValueError(f"it holds {given[wrong][0]}")
        return given.ravel()

    return read


def _one_hot_reader(space: Any) -> Callable[[Any], np.ndarray]:
    counts = np.ravel(space.nvec if space.shape else space.n).astype(np.int64)
    offsets, size, start = counts.cumsum() - counts, int(counts.sum()), np.ravel(space.start)

    def read(obs: Any) -> np.ndarray:
        flat = np.zeros(size, np.uint8)
        if isinstance(obs, int | np.integer) and len(counts) == 1 and 0 <= obs - start[0] < size:
            flat[obs - start[0]] = 1
            return flat
        _require_shape(given := np.asarray(obs), space.shape)
        index = given.ravel() - start
        if not ((index >= 0) & (index < counts) & (index % 1 == 0)).all():
            raise ValueError(f"it is {np.array2string(given, threshold=20)}")
        flat[offsets + index.astype(np.int64)] = 1
        return flat

    return read


def _require_shape(given: np.ndarray, shape: tuple[int, ...]) -> None:
    """Axes of length 1 don't matter, and it may be flat already."""
    if given.squeeze().shape not in (tuple(n for n in shape if n != 1), (math.prod(shape),)):
        raise ValueError(f"it has shape {given.shape}, not {shape}")


def flatten(space: Any, obs: Any, lead: tuple[int, ...]) -> Tensor:
    """The same flattening, of tensors that have the axes `lead` in front."""
    if isinstance(space, spaces.Dict):
        return torch.cat([flatten(inner, obs[key], lead) for key, inner in space.items()], -1)
    if isinstance(space, spaces.Tuple):
        return torch.cat([flatten(inner, x, lead) for inner, x in zip(space, obs)], -1)
    flat = obs.reshape(*lead, -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return flat
    counts = [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
    starts = space.start.ravel().tolist() if space.shape else [int(space.start)]
    options = (torch.arange(s, s + n, device=flat.device) for s, n in zip(starts, counts))
    return torch.cat([x == option for x, option in zip(flat.split(1, -1), options)], -1)


def unflatten(space: spaces.Space, flat: Tensor) -> Any:
    """Undo Gymnasium's flattening on `[..., D]`: tensors, nested as the env nests its values.

    It passes over any numbers that follow, as a mask's do.
    """
    lead, size = flat.shape[:-1], _size(space)
    flat = flat if flat.shape[-1] == size else flat[..., :size]
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        values = flat.reshape(lead + space.shape)
        return values.float() if np.issubdtype(space.dtype, np.floating) else values.long()
    if isinstance(space, spaces.Discrete):
        return flat.argmax(-1) + int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        one_hots = flat.split(space.nvec.ravel().tolist(), -1)
        numbers = [part.argmax(-1) + int(start) for part, start in zip(one_hots, space.start.flat)]
        return torch.stack(numbers, -1).reshape(lead + space.shape)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = list(space.values() if isinstance(space, spaces.Dict) else space)
        parts = map(unflatten, inner, flat.split(list(map(_size, inner)), -1))
        return dict(zip(space.keys(), parts)) if isinstance(space, spaces.Dict) else tuple(parts)
    return flat.float()  # Text and OneOf have no tensor form but the flat one


def _size(space: Any) -> int:
    """`flatdim`, less its dispatching, which would keep the caller from being compiled."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return sum(map(_size, space.values() if isinstance(space, spaces.Dict) else space))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return int(space.n if isinstance(space, spaces.Discrete) else space.nvec.sum())
    return spaces.flatdim(space) if space.shape is None else math.prod(space.shape)


def quantities(space: spaces.Space) -> np.ndarray:
    """Which flat numbers are amounts of something, rather than one-hot or binary: `[D]`."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([quantities(s) for s in inner])
    is_flags = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    return np.full(spaces.flatdim(space), not is_flags)


def bounds(space: spaces.Space) -> np.ndarray:
    """`[2, D]`. One-hot and binary values count as unbounded, so that they stay 0 and 1."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([bounds(s) for s in inner], axis=1)
    if isinstance(space, spaces.Box | spaces.Text):
        box: Any = spaces.flatten_space(space)
        return np.array([box.low, box.high], dtype=np.float64)
    return np.array([[-np.inf], [np.inf]]).repeat(spaces.flatdim(space), axis=1)


def describe(space: Any) -> list[Any]:
    """A space as lists, numbers and text, which a checkpoint can hold and `rebuild` reads."""
    match space:
        case spaces.Box():
            return ["Box", space.low.tolist(), space.high.tolist(), str(space.dtype)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), str(space.dtype)]
        case spaces.MultiBinary():
            return ["MultiBinary", np.array(space.n).tolist()]
        case spaces.Text():
            return ["Text", space.max_length, space.min_length, "".join(space.character_list)]
        case spaces.Dict():
            return ["Dict", [[key, describe(inner)] for key, inner in space.items()]]
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return [kind, [describe(inner) for inner in space.spaces]]
    raise UsageError(
        f"the space {space} has no fixed size; wrap the env so that it has one "
        "(gymnasium.wrappers.FilterObservation, TransformObservation, TransformAction)"
    )


def rebuild(description: list[Any]) -> spaces.Space:
    match description:
        case ["Box", low, high, dtype]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case ["Discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["MultiDiscrete", nvec, start, dtype]:
            return spaces.MultiDiscrete(nvec, dtype=dtype, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Text", longest, shortest, characters]:
            return spaces.Text(longest, min_length=shortest, charset=characters)
        case ["Dict", items]:
            return spaces.Dict([(key, rebuild(inner)) for key, inner in items])
        case ["Tuple", parts]:
            return spaces.Tuple(map(rebuild, parts))
        case ["OneOf", parts]:
            return spaces.OneOf(map(rebuild, parts))
    raise UsageError(f"{description!r} describes no space")
