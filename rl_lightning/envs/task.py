"""A task: how to make its env, and the facts about it that hold without making one."""

import contextlib
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from rl_lightning import user_code
from rl_lightning.envs import spaces, thresholds
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.classic import Physics
from rl_lightning.envs.known import Known, known
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.types import EnvLike, UsageError

log = logging.getLogger(__name__)

DEFAULT_TIME_LIMIT = 1_000
MAX_OBSERVATION_SIZE = 1_000_000


@dataclass(frozen=True)
class Task:
    name: str  # the id, or the factory's name
    observation_space: gym.Space
    action_space: gym.Space
    time_limit: int
    threshold: float | None  # the return that counts as solved
    source: EnvLike | None  # None if read from a checkpoint that names the user's code
    kwargs: dict[str, Any] = field(default_factory=dict)
    why_no_threshold: str = ""  # if the env has one that doesn't apply here
    classes: tuple[type, ...] = ()  # of the env and its wrappers
    spec_id: str = ""

    @classmethod
    def of(
        cls, env: EnvLike, kwargs: dict[str, Any] | None = None, time_limit: int | None = None
    ) -> "Task":
        """Make the env once, check that it can be trained on, and note its facts."""
        kwargs = kwargs or {}
        name = env if isinstance(env, str) else getattr(env, "__name__", "env").strip("<>")
        if isinstance(env, str) and user_code.is_reference(env):
            name, env = env.rpartition(":")[2], user_code.fetch(env)
        with contextlib.closing(_make(env, kwargs, time_limit)) as made:
            spaces.describe(made.observation_space)
            _require_no_running_statistics(made)
            if (size := gym.spaces.flatdim(made.observation_space)) > MAX_OBSERVATION_SIZE:
                raise UsageError(
                    f"observations flatten to {size:,} numbers; the limit is "
                    f"{MAX_OBSERVATION_SIZE:,}"
                )
            if not isinstance(env, str):
                with _make(env, kwargs, time_limit) as second:
                    if second.unwrapped is made.unwrapped:
                        raise UsageError(f"{name} must return a new env each time it is called")
            own_limit = _time_limit(made)
            if time_limit and own_limit and own_limit < time_limit:
                raise UsageError(
                    f"max_episode_steps is {time_limit}, but the env that {name} returns stops at "
                    f"{own_limit}; raise the limit in that function"
                )
            if not (time_limit or own_limit):
                log.warning(
                    f"{name} has no time limit, so episodes are capped at {DEFAULT_TIME_LIMIT:,} "
                    "steps; set max_episode_steps to change that."
                )
            threshold, why = thresholds.of(made, time_limit or own_limit, isinstance(env, str))
            classes = [type(layer) for layer in thresholds.layers(made)]
            if isinstance(env, str) and made.spec and ":" not in env:
                env = made.spec.id  # with its version, which a later Gymnasium would not assume
            return cls(
                name,
                made.observation_space,
                made.action_space,
                time_limit or own_limit or DEFAULT_TIME_LIMIT,
                threshold,
                env,
                kwargs,
                why,
                tuple(cls for cls in classes if "<locals>" not in cls.__qualname__),
                made.unwrapped.spec.id if made.unwrapped.spec else "",
            )

    @functools.cached_property
    def obs_size(self) -> int:
        return gym.spaces.flatdim(self.observation_space)

    @functools.cached_property
    def flat_dtype(self) -> np.dtype:
        return spaces.flat_dtype(self.observation_space)

    @property
    def obs_dtype(self) -> torch.dtype:
        return getattr(torch, self.flat_dtype.name)

    def layout(self, actions: Actions) -> Layout:
        obs = Column((self.obs_size,), self.obs_dtype, self.obs_dtype)
        return Layout.of_steps(obs, actions.column)

    def flattener(self) -> Callable[[Any], np.ndarray]:
        """A function from one observation to a flat array of its own, with no number changed."""
        space, size = self.observation_space, self.obs_size
        dtype, is_box = self.flat_dtype, isinstance(space, gym.spaces.Box)
        may_wrap = dtype == np.uint8

        def flat(obs: Any) -> np.ndarray:
            given = np.asarray(obs if is_box else gym.spaces.flatten(space, obs)).ravel()
            result = given.astype(dtype)
            if len(result) != size:
                problem = f"of {len(result)} numbers"
            elif may_wrap and given.dtype != dtype and (result != given).any():
                problem = f"that holds {given[result != given][0]}"
            else:
                return result
            raise UsageError(f"an observation {problem} doesn't fit {self.name}, which has {space}")

        return flat

    @property
    def known(self) -> Known:
        return known(self.name)

    @property
    def physics(self) -> Physics | None:
        """The tensor version, if this is one of its ids and nothing about it was modified."""
        physics = self.known.physics
        if physics is None or self.source != self.name or self.kwargs:
            return None
        spec = gym.spec(self.name)
        modified = spec.kwargs or spec.additional_wrappers
        return physics if spec.entry_point == physics.entry_point and not modified else None

    def code(self) -> list[Any]:
        """All that says how this env behaves, for a fingerprint."""
        spec = gym.registry.get(self.spec_id)
        is_users = spec and not str(spec.entry_point).startswith("gymnasium.")
        registered = [spec.entry_point, spec.kwargs] if spec and is_users else []
        classes = [cls for cls in self.classes if not cls.__module__.startswith("gymnasium.")]
        return [self.source, self.kwargs, *registered, *classes]

    def require_source(self) -> EnvLike:
        if self.source is None:
            raise UsageError(
                f"this agent was trained on {self.name}, which needs your own code or data, and a "
                "checkpoint never runs code; give the environment again with env= or --env, and "
                "any env_kwargs"
            )
        return self.source

    def make(self, render: bool = False) -> gym.Env:
        """A new env with the time limit, set to render images if asked and if it can."""
        env = _make(self.require_source(), self.kwargs, self.time_limit)
        if render and "rgb_array" in env.metadata.get("render_modes", ()):
            if isinstance(self.source, str):
                env.close()
                kwargs = self.kwargs | {"render_mode": "rgb_array"}
                env = _make(self.source, kwargs, self.time_limit)
            else:
                env.unwrapped.render_mode = "rgb_array"
        return env if _time_limit(env) == self.time_limit else TimeLimit(env, self.time_limit)

    def describe(self) -> dict[str, Any]:
        """Plain data for a checkpoint."""
        return {
            "name": self.name,
            "observation_space": spaces.describe(self.observation_space),
            "action_space": spaces.describe(self.action_space),
            "time_limit": self.time_limit,
            "threshold": None if self.threshold is None else float(self.threshold),
            "id": self.source if isinstance(self.source, str) else None,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any], kwargs: dict[str, Any] | None) -> "Task":
        """The inverse of `describe`. It can make envs only from an id that is registered already.

        Any other source would mean importing what the checkpoint names. `kwargs` is `None` if
        the env's couldn't be stored.
        """
        task = cls(
            description["name"],
            spaces.rebuild(description["observation_space"]),
            spaces.rebuild(description["action_space"]),
            description["time_limit"],
            description["threshold"],
            source=None,
        )
        if description["id"] in gym.registry and kwargs is not None:
            return replace(task, source=description["id"], kwargs=kwargs)
        return task


def _make(source: Any, kwargs: dict[str, Any], time_limit: int | None) -> gym.Env:
    if isinstance(source, str):
        try:
            return gym.make(source, time_limit, disable_env_checker=True, **kwargs)
        except (gym.error.Error, ModuleNotFoundError) as error:
            raise UsageError(f"can't make the environment {source!r}: {error}") from error
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise UsageError(f"env_kwargs don't fit {source}: {error}") from error
    if not callable(source):
        raise UsageError(
            f"env must be a Gymnasium id or a function that returns a new env, not {source!r}; "
            "training and evaluation each need their own, so pass `lambda: MyEnv()`"
        )
    env = source(**kwargs)
    if not isinstance(env, gym.Env):
        raise UsageError(
            f"the env function returned a {type(env).__name__}, which is no gymnasium.Env. Return "
            "one single env; if it is written for the old `gym`, port it to Gymnasium (step "
            "returns five values) or wrap it with the shimmy package"
        )
    return env


def _require_no_running_statistics(env: gym.Env) -> None:
    ways_out = {NormalizeObservation: "obs_scale", NormalizeReward: "reward_scale"}
    for layer in thresholds.layers(env):
        for cls, setting in ways_out.items():
            if isinstance(layer, cls) and layer.update_running_mean:  # type: ignore[attr-defined]
                raise UsageError(
                    f"{cls.__name__} keeps other statistics in each copy of the env, so training, "
                    "evaluation and checkpoints would disagree. Take it off: by default "
                    f'({setting}="auto") the agent does the same, and saves its statistics'
                )


def _time_limit(env: gym.Env) -> int | None:
    limits = [  # `spec` shows them only for registered envs
        layer._max_episode_steps for layer in thresholds.layers(env) if isinstance(layer, TimeLimit)
    ]
    return min(limits, default=None)
