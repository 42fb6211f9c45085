"""What an env with goals says of them, by Gymnasium-Robotics' conventions."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, flatdim
from torch import Tensor

from rl_lightning.engine.population import batched
from rl_lightning.envs import images, opening, spaces
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

KEYS = ("achieved_goal", "desired_goal")
REWARD, TERMINATED = "compute_reward", "compute_terminated"
TRIED = 7  # pairs of goals, to see whether a method takes a batch


class Goals:
    def __init__(self, task: Task) -> None:
        space, self.name = task.observation_space, task.name
        self.in_tensors = task.own_physics is not None
        with contextlib.closing(task.make()) as env:
            owners = [task.own_physics] if task.own_physics else opening.every_layer(env)
        self.methods: dict[str, Any] = {
            name: next((getattr(x, name) for x in owners if hasattr(x, name)), None)
            for name in (REWARD, TERMINATED)
        }
        keys = space.keys() if isinstance(space, Dict) else ()
        missing = [f"an observation key {key!r}" for key in KEYS if key not in keys]
        missing += [] if self.methods[REWARD] else [f"a method {REWARD}(achieved, desired, info)"]
        if missing:
            raise UsageError(f"hindsight needs what {task.name} lacks: {', and '.join(missing)}")
        assert isinstance(space, Dict)
        self.space, wanted = (space[key] for key in KEYS)
        if (size := flatdim(self.space)) != flatdim(wanted):
            raise UsageError(f"hindsight needs goals of one form, not {self.space} and {wanted}")
        self.achieved, self.desired = (_place(space, key, size) for key in KEYS)
        self.takes_batches: dict[str, bool] = {}

    def compute(self, name: str, achieved: Tensor, desired: Tensor) -> Tensor:
        """What one of the env's methods makes of flat goals `[..., size]`."""
        method, lead = self.methods[name], achieved.shape[:-1]
        pair = [x.flatten(0, -2) for x in (achieved, desired)]
        if self.in_tensors:
            goals = (spaces.unflatten(self.space, x) for x in pair)
            return batched(lambda a, b: method(a, b, {}), self.name, *goals).float().view(lead)
        arrays = list(map(self._as_given, pair))
        if not self.takes_batches.get(name):
            values = self._one_by_one(name, *arrays)
            if name not in self.takes_batches and len(values) >= TRIED and np.ptp(values):
                self.takes_batches[name] = _agrees(method, arrays, values)
        if self.takes_batches.get(name):
            values = np.asarray(method(*arrays, {}))
        return torch.tensor(values, dtype=torch.float32, device=achieved.device).view(lead)

    def _one_by_one(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            return np.array(
                [self.methods[name](a, b, {}) for a, b in zip(achieved, desired)], float
            )
        except KeyError as key:
            raise UsageError(
                f"{self.name}'s {name} reads info[{key}], which a relabelled step doesn't have. "
                'Let it read the goals alone, and add the rest as a term: reward="env + my.py:term"'
            ) from key

    def _as_given(self, flat: Tensor) -> np.ndarray:
        own = flat if isinstance(self.space, Box) else spaces.unflatten(self.space, flat)
        return own.numpy(force=True).astype(self.space.dtype).reshape(-1, *self.space.shape or ())


def _place(space: Dict, key: str, size: int) -> slice:
    start = next((start for path, start, _ in images.leaves(space) if path == key), None)
    if start is None:
        raise UsageError(f"hindsight needs {key} to be an array or a number, not {space[key]}")
    return slice(start, start + size)


def _agrees(method: Callable[..., Any], goals: list[np.ndarray], values: np.ndarray) -> bool:
    """One that was written for a single pair may raise anything, or give a single number."""
    with contextlib.suppress(Exception):
        together = np.asarray(method(*goals, {}), float).reshape(values.shape)
        return bool(np.allclose(together, values, atol=0))
    return False
