"""Action masks. One travels as the last numbers of its flat observation, so it is wherever that is.

A mask has a flag for each option of each part of the env's action, side by side.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from rl_lightning.types import UsageError

KEY, METHOD = "action_mask", "action_masks"


def choices(space: Any) -> list[int]:
    """How many options each part of an action has. A Box has no parts to choose among."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * gym.spaces.flatdim(space) if isinstance(space, gym.spaces.MultiBinary) else []


def source(env: gym.Env, info: dict[str, Any]) -> str:
    """Where an env that has just been reset keeps its mask: `KEY`, `METHOD`, or nowhere."""
    if not choices(env.action_space):
        return ""
    return KEY if KEY in info else METHOD if env.has_wrapper_attr(METHOD) else ""


class Flags:
    """Checks the masks of one action space."""

    def __init__(self, space: gym.Space) -> None:
        self.space, self.choices = space, choices(space)
        self.size, self.starts = sum(self.choices), np.cumsum([0, *self.choices[:-1]])

    def __call__(self, mask: Any, has_ended: bool = False) -> np.ndarray:
        """Flat and boolean. After an episode's end nothing is chosen, so there any mask will do."""
        if mask is None:
            if has_ended:
                return np.ones(self.size, bool)
            raise UsageError("there is no action mask")
        has_parts = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
        given = np.concatenate(mask, axis=None) if has_parts else np.asarray(mask).ravel()
        flags = given.astype(bool)
        if len(flags) != self.size or np.count_nonzero(flags != given):
            raise UsageError(
                f"the action mask {np.array2string(given, threshold=20)} doesn't fit {self.space}, "
                f"which needs {self.size} flags, each 1 for an allowed option or else 0"
            )
        if False not in np.logical_or.reduceat(flags, self.starts).tolist():
            return flags
        if has_ended:
            return np.ones(self.size, bool)
        raise UsageError("the action mask allows nothing, and yet the episode goes on")

    def pick(self, flags: Any, random: np.random.Generator) -> Any:
        """An allowed action, as the env takes it; or None if there is none."""
        options = np.split(np.broadcast_to(flags, self.size), self.starts[1:])
        if not all(map(np.any, options)):
            return None
        parts = [random.choice(np.flatnonzero(x)) for x in options]
        action = np.reshape(parts, self.space.shape or ()) + getattr(self.space, "start", 0)
        return action.astype(self.space.dtype) if self.space.shape else int(action)

    def allows(self, flags: np.ndarray, action: Any) -> bool:
        return bool(flags[self.starts + np.ravel(action - getattr(self.space, "start", 0))].all())
