"""A task: how to make its env, and the facts about it that hold without making one."""

import contextlib
import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, Literal

import gymnasium as gym
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from rl_lightning import user_code
from rl_lightning.envs import games, generators, habits, masks, opening, spaces, thresholds
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.base import TensorEnv
from rl_lightning.envs.habits import KEPT, WHY_ONE, Habits
from rl_lightning.envs.known import Known, known
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.envs.pools import Single
from rl_lightning.envs.reading import Reader, Reading, layers
from rl_lightning.envs.sole import Sole
from rl_lightning.types import SUCCESS, SUCCESS_KEYS, EnvLike, InfoKey, UsageError

log = logging.getLogger(__name__)

DEFAULT_TIME_LIMIT = 1_000
MAX_OBSERVATION_SIZE = 1_000_000


@dataclass(frozen=True)
class Task:
    name: str  # the id, or the factory's name
    observation_space: gym.Space
    action_space: gym.Space
    time_limit: int
    threshold: float | None  # the return, in the env's own reward, that counts as solved
    source: EnvLike | None  # None if read from a checkpoint that names the user's code
    kwargs: dict[str, Any] = field(default_factory=dict)
    why_no_threshold: str = ""  # if the env has one that doesn't apply here
    classes: tuple[type, ...] = ()  # of the env and its wrappers
    spec_id: str = ""
    habits: Habits = Habits()
    ignores_masks: bool = False
    sole: Sole | None = None  # if there is only one of this env
    own_physics: TensorEnv | None = None  # if the user gave a tensor env
    has_native_batching: bool = False  # is it a vector env that can't reset one env alone?
    info: Mapping[InfoKey, tuple[int, ...]] = field(default_factory=lambda: {SUCCESS: ()})
    wanted: tuple[str, ...] = ()  # those of them that some step must have
    info_keys: set[Any] = field(default_factory=set)  # all that its steps have had so far

    @classmethod
    def of(
        cls,
        env: EnvLike,
        kwargs: dict[str, Any] | None = None,
        time_limit: int | None = None,
        use_mask: bool = True,
        copies: Literal["auto"] | bool = "auto",
    ) -> "Task":
        """Open the env, check that it can be trained on, and note its facts."""
        kwargs, files = kwargs or {}, list[IO[Any]]()
        name = env if isinstance(env, str) else opening.name_of(env)
        if isinstance(env, str) and user_code.is_reference(env):
            name, env = env.rpartition(":")[2], user_code.fetch(env)
        open_env = functools.partial(opening.single, env, kwargs, time_limit)
        with habits.noting_writes(files):
            made = open_env()
        with contextlib.ExitStack() as closing, generators.seeded(0):
            if made is not env:
                closing.callback(habits.close_quietly, made)
            task = cls._from(made, name, env, kwargs, time_limit)
            trial = habits.Trial(name, task.time_limit, use_mask)
            why_one = task._plainly_one(made, bool(files), copies)
            if task.own_physics:
                habits.require_pure(task.own_physics, made, trial)
                task.info_keys.update(trial.met)
            if why_one or task.own_physics or not task.has_users_code:
                found = Habits(trial.mask_of(made), why_one=why_one)
            else:
                found = habits.examine(made, open_env, trial)
            if found.why_one not in KEPT and (copies is True or task.is_vector):
                found = found._replace(why_one="")
            found = found._replace(stack=opening.stack_of(made))
            sole = Sole() if found.why_one else None
            if found.why_one in KEPT:
                closing.pop_all()
                sole = Sole.owning(made, files) if found.why_one == "writes" else Sole(made)
            if found.why_one not in ("", "instance", "asked"):
                log.warning(f"{name} is run as one env, taking turns: {WHY_ONE[found.why_one]}.")
            return replace(task, habits=found, sole=sole).as_asked(use_mask, copies)

    @classmethod
    def _from(
        cls, made: gym.Env, name: str, env: Any, kwargs: dict[str, Any], time_limit: int | None
    ) -> "Task":
        inner, own_limit = made.unwrapped, opening.time_limit_of(made)
        pool = inner.pool if isinstance(inner, Single) else None
        every_layer = opening.every_layer(made)
        spaces.describe(made.observation_space)
        opening.require_no_running_statistics(every_layer)
        if (size := gym.spaces.flatdim(made.observation_space)) > MAX_OBSERVATION_SIZE:
            raise UsageError(
                f"observations flatten to {size:,} numbers; the limit is {MAX_OBSERVATION_SIZE:,}"
            )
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
        threshold, why = thresholds.of(every_layer, time_limit or own_limit, isinstance(env, str))
        if isinstance(env, str) and inner.spec and ":" not in env:
            env = inner.spec.id  # with its version, which a later Gymnasium would not assume
        return cls(
            name,
            made.observation_space,
            made.action_space,
            time_limit or own_limit or DEFAULT_TIME_LIMIT,
            threshold,
            env,
            kwargs,
            why,
            tuple(cls for cls in map(type, every_layer) if _can_be_imported(cls)),
            inner.spec.id if inner.spec else "",
            own_physics=vars(made).get(opening.GIVEN_AS_TENSORS),
            has_native_batching=bool(pool and not pool.resets_in_part),
        )

    def _plainly_one(self, made: gym.Env, has_written: bool, copies: object) -> str:
        """Why there is to be only one, if that shows without making another."""
        if copies is False and (self.is_vector or self.own_physics):
            raise UsageError("env_copies can't be false for a vector or a tensor env")
        if made is self.source:
            return "instance"
        writes = has_written or wrappers.RecordVideo in self.classes
        if writes and copies is not True and not (self.is_vector or self.own_physics):
            return "writes"
        return "asked" if copies is False else ""

    def as_asked(self, use_mask: bool, copies: Literal["auto"] | bool) -> "Task":
        """Less what these two settings turn off."""
        if copies is True and self.habits.why_one in ("instance", "ever"):
            why = WHY_ONE[self.habits.why_one]
            raise UsageError(f"env_copies is true, but {self.name} can't be copied: {why}")
        task = self.with_copies() if copies is True else self
        if use_mask:
            return task
        return replace(task, habits=task.habits._replace(mask=""), ignores_masks=True)

    def with_copies(self) -> "Task":
        return replace(self, habits=self.habits._replace(why_one=""), sole=None)

    def carrying(self, info: Mapping[InfoKey, tuple[int, ...]]) -> "Task":
        """The same, with these keys of `info`, of these shapes, in its steps."""
        wanted = tuple(key for key in info if isinstance(key, str))
        return replace(self, info={SUCCESS: (), **info}, wanted=wanted)

    def masking(self, actions: Actions) -> Actions:
        """The same map, told of this task's mask."""
        if self.mask_size and actions.continuous:
            raise UsageError("continuous actions can't obey a mask; set action_mask=False")
        actions.mask_size = self.mask_size
        return actions

    @property
    def has_users_code(self) -> bool:
        """False for the id of a game or of Gymnasium's own envs, whose habits are all good."""
        if games.is_game(self.source):
            return False
        spec = gym.registry.get(self.source) if isinstance(self.source, str) else None
        is_theirs = spec and str(spec.entry_point).startswith("gymnasium.")
        return not is_theirs or bool(spec and spec.additional_wrappers)

    @property
    def has_success(self) -> bool:
        return not self.info_keys.isdisjoint(SUCCESS_KEYS)

    @functools.cached_property
    def is_vector(self) -> bool:
        return opening.is_vector(self.source, self.kwargs)

    @functools.cached_property
    def mask_size(self) -> int:
        return sum(masks.choices(self.action_space)) if self.habits.mask else 0

    @functools.cached_property
    def obs_size(self) -> int:
        """Of a flat observation, which ends with the mask."""
        return gym.spaces.flatdim(self.observation_space) + self.mask_size

    @functools.cached_property
    def flat_dtype(self) -> np.dtype:
        return spaces.flat_dtype(self.observation_space)

    @property
    def obs_dtype(self) -> torch.dtype:
        return getattr(torch, self.flat_dtype.name)

    def layout(self, actions: Actions) -> Layout:
        obs = Column((self.obs_size,), self.obs_dtype, self.obs_dtype)
        return Layout.of_steps(obs, actions.column, self.info)

    def reader(self) -> Reader:
        both = self.observation_space, self.action_space
        return Reader(both, self.habits.mask, self.info, self.info_keys)

    @functools.cached_property
    def plain_reader(self) -> Reader:
        """For observations alone."""
        return self.reader()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def known(self) -> Known:
        return known(self.name)

    @property
    def physics(self) -> TensorEnv | None:
        """The user's tensor env, or ours if this is one of their ids and nothing was modified."""
        physics = self.known.physics
        if physics is None or self.source != self.name or self.kwargs:
            return self.own_physics
        spec = gym.spec(self.name)
        modified = spec.kwargs or spec.additional_wrappers
        return physics if spec.entry_point == physics.entry_point and not modified else None

    def code(self) -> list[Any]:
        """All that says how this env behaves, for a fingerprint."""
        spec = gym.registry.get(self.spec_id)
        is_users = spec and not str(spec.entry_point).startswith("gymnasium.")
        registered = [spec.entry_point, spec.kwargs] if spec and is_users else []
        classes = [cls for cls in self.classes if not cls.__module__.startswith("gymnasium.")]
        if self.habits.why_one == "instance":  # its attributes are mostly its state
            return [type(layer) for layer in layers(self.sole and self.sole.env)]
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
        """An env with the time limit, set to render images if asked and if it can. Close it."""
        source = self.require_source()
        open_env = functools.partial(opening.single, source, self.kwargs, self.time_limit)
        env = self.sole.lend(open_env, render) if self.sole else open_env()
        if render and not self.sole and "rgb_array" in env.metadata.get("render_modes", ()):
            if isinstance(source, str) and not self.is_vector:
                env.close()
                kwargs = self.kwargs | {"render_mode": "rgb_array"}
                env = opening.single(source, kwargs, self.time_limit)
            else:
                env.unwrapped.render_mode = "rgb_array"
        env = (
            env
            if opening.time_limit_of(env) == self.time_limit
            else TimeLimit(env, self.time_limit)
        )
        return generators.Reseeding(env, self.habits.draws) if self.habits.draws else env

    def make_reading(self, render: bool = False) -> Reading:
        return Reading(self.make(render), self.name, self.reader())

    def make_vector(self, width: int) -> VectorEnv:
        return opening.vector(self.require_source(), self.kwargs, width, self.time_limit)

    def describe(self) -> dict[str, Any]:
        """Plain data for a checkpoint."""
        return {
            "name": self.name,
            "observation_space": spaces.describe(self.observation_space),
            "action_space": spaces.describe(self.action_space),
            "time_limit": self.time_limit,
            "threshold": None if self.threshold is None else float(self.threshold),
            "id": self.source if isinstance(self.source, str) else None,
            "habits": self.habits._asdict(),
            "info_keys": sorted(key for key in self.info_keys if type(key) is str),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any], kwargs: dict[str, Any] | None) -> "Task":
        """The inverse of `describe`. It can make envs only from an id that is registered already.

        Any other source would mean importing what the checkpoint names. `kwargs` is `None` if
        the env's couldn't be stored.
        """
        found = Habits(**description["habits"])
        task = cls(
            description["name"],
            spaces.rebuild(description["observation_space"]),
            spaces.rebuild(description["action_space"]),
            description["time_limit"],
            description["threshold"],
            source=None,
            habits=found,
            sole=Sole() if found.why_one else None,
            info_keys=set(description["info_keys"]),
        )
        name = description["id"]
        is_known = name in gym.registry or games.is_game(name)
        if kwargs is not None and (is_known or str(name).startswith(opening.ENVPOOL)):
            return replace(task, source=name, kwargs=kwargs)
        return task


def _can_be_imported(cls: type) -> bool:
    return "<locals>" not in cls.__qualname__ and cls.__module__ != "abc"  # as EnvPool's are made
