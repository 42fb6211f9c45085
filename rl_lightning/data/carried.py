"""Which keys of `info` steps must carry. They are found by trying the rewards on made-up steps."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning import user_code
from rl_lightning.data.pay import in_env_units
from rl_lightning.engine import RandomStream
from rl_lightning.envs import generators, habits, reading
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.types import SUCCESS, Info, InfoKey, Transition, UsageError, name_of_key

COUNT = 7
MAX_LISTED = 40


def made_up_steps(task: Task, actions: Actions, count: int = COUNT) -> Transition:
    """Steps of the right types and shapes, on which to try a reward before any env is played.

    Stored studies know a reward by what it pays for these, so the numbers must not change.
    """
    layout = Layout.of_steps(Column((task.obs_size - task.mask_size,)), actions.column)
    (floats,), generator = layout.zeros(count), torch.Generator()
    steps = layout.transitions((torch.rand(floats.shape, generator=generator),))
    info = {key: torch.rand(count, *shape, generator=generator) for key, shape in task.info.items()}
    return in_env_units(steps._replace(info=Info(info)), task.observation_space, actions)


def fitted_to(task: Task, actions: Actions, *rewards: Reward) -> Task:
    """The task, carrying what these rewards read. It refuses a reward that doesn't fit."""
    asked = _Asked(task)
    steps = made_up_steps(task, actions)._replace(info=asked)
    with RandomStream(0):
        for part in (part for reward in rewards for part in reward.weights):
            if not part.is_potential:
                with contextlib.suppress(Exception):  # `check` says it better
                    part.function(steps)
        if asked.problem:
            raise asked.problem
        task = task.carrying({key: tuple(x.shape[1:]) for key, x in asked.items()})
        for reward in rewards:
            reward.check(made_up_steps(task, actions))
    if task.own_physics:  # whose every step has the same keys
        require_reported(task)
    return task


def require_reported(task: Task) -> None:
    """Refuse a key that no step has had so far."""
    for key in task.wanted:
        if not (task.has_success if key == SUCCESS else key in task.info_keys):
            known = sorted(map(str, task.info_keys))
            raise UsageError(
                f"{task.name} has never had {key} in its info, which has held "
                f"{', '.join(known[:MAX_LISTED]) or 'nothing'}.{user_code.suggest(key, known)} "
                "For a key that is only rare, give a default: info.key(0), or t.info.get(key, 0)"
            )


class _Asked(Info):
    """Makes up a value for any key that it is asked for."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.problem: Exception | None = None

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        return list(_random_episode(self.task)) if self.task.source else []

    def _shape(self, key: InfoKey) -> tuple[int, ...]:
        if key in self.task.info:
            return self.task.info[key]
        values = (reading.look_up(info, name_of_key(key)) for info in self.infos)
        if (value := next((x for x in values if x is not None), None)) is None:
            return ()
        return np.shape(value) if len(reading.numbers(name_of_key(key), value)) > 1 else ()

    def __missing__(self, key: InfoKey) -> Tensor:
        try:
            self[key] = torch.ones(COUNT, *self._shape(key))
        except Exception as error:
            self.problem = error
        return super().__getitem__(key) if self.problem is None else torch.ones(COUNT)

    def __contains__(self, key: Any) -> bool:
        return self[key] is not None

    def number(self, key: InfoKey) -> Tensor:
        return self.setdefault(key, torch.ones(COUNT))


def _random_episode(task: Task) -> Iterable[dict[str, Any]]:
    """The `info` of its first step and of its last, which between them show what is an array."""
    with generators.seeded(0), contextlib.closing(task.make_reading()) as env:
        obs, choose, has_ended = env.reset(seed=0)[0], habits.chooser(env), False
        while not has_ended:
            obs, _, terminated, truncated, _ = env.step(choose(obs))
            if (has_ended := terminated or truncated) or env.steps == 1:
                yield dict(env.info)
