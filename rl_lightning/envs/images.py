"""Telling which parts of an observation are images, and where their channels are."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rl_lightning.encoders import Image
from rl_lightning.types import UsageError

Reading = Literal["auto", "channels_first", "channels_last"] | bool
Images = Reading | dict[str, Any]
"""For the whole observation, or for its parts by their keys."""

SHORTEST_SIDE = 8  # a smaller grid is learnt as well without convolutions


def leaves(space: Any, path: str = "", start: int = 0) -> Iterator[tuple[str, int, Any]]:
    """Each innermost space, with its key and where it begins in a flat observation."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, start, space
        return
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from leaves(inner, f"{path}.{key}" if path else str(key), start)
        start += spaces.flatdim(inner)


def holds_bytes(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)


def find(space: spaces.Space, given: Images) -> tuple[Image, ...]:
    parts, found = list(leaves(space)), []
    if isinstance(given, dict) and (unknown := given.keys() - {key for key, *_ in parts}):
        keys = ", ".join(key for key, *_ in parts if key) or "none"
        raise UsageError(f"images names {min(map(str, unknown))!r}; the observation's keys: {keys}")
    for key, start, leaf in parts:
        said = given.get(key, "auto") if isinstance(given, dict) else given
        name = f"the observation {key}".strip()
        if said not in ("auto", "channels_first", "channels_last", True, False):
            raise UsageError(
                f"images must give 'channels_first', 'channels_last', true or false for {name}"
            )
        is_grid = isinstance(leaf, spaces.Box | spaces.MultiBinary) and 2 <= len(leaf.shape) <= 4
        if is_grid and (_looks_like_one(leaf) if said == "auto" else said):
            found.append(_image(leaf, start, said, name))
        elif isinstance(given, dict) and said not in ("auto", False):
            raise UsageError(f"{name} is {leaf}, and an image is a Box with two to four axes")
    if not found and given not in ("auto", False) and not isinstance(given, dict):
        raise UsageError(f"images is {given!r}, but {space} has no Box with two to four axes")
    return tuple(found)


def _looks_like_one(space: Any) -> bool:
    sides = (space.shape[-2:], space.shape[-3:-1]) if space.shape[2:] else (space.shape,)
    return holds_bytes(space) and max(map(min, sides)) >= SHORTEST_SIDE


def _image(space: Any, start: int, said: Any, name: str) -> Image:
    *frames, first, middle, last = space.shape if space.shape[2:] else (1, *space.shape)
    if not space.shape[2:] or said in ("channels_first", "channels_last"):
        is_last = said == "channels_last" and bool(space.shape[2:])
    elif (first < SHORTEST_SIDE) != (last < SHORTEST_SIDE):
        is_last = last < first
    elif (first == middle) != (middle == last):
        is_last = first == middle
    else:
        raise UsageError(
            f"{name} has shape {space.shape}, and its channels could be first or last. Set images "
            "to 'channels_first' or 'channels_last', or to false if it is no image"
        )
    shape = (last, first, middle) if is_last else (first, middle, last)
    return Image(start, math.prod(frames), *shape, is_last, space.dtype == np.uint8)
