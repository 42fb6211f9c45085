"""Reading what an env returns into flat arrays, and refusing what doesn't fit."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rl_lightning.envs import masks, spaces
from rl_lightning.types import SUCCESS, SUCCESS_KEYS, InfoKey, UsageError, name_of_key

Stepped = tuple[np.ndarray, Any, Any, Any, list[float] | None]
"""The flat next observation, the reward, terminated, truncated, and what is carried of `info`."""


class Reader:
    """For envs of one kind. It adds each key of `info` that it meets to `met`."""

    def __init__(
        self,
        spaces_of_env: tuple[gym.Space, gym.Space],
        mask: str,
        carried: Mapping[InfoKey, tuple[int, ...]],
        met: set[Any],
    ) -> None:
        self.flat, self.flags = spaces.flattener(spaces_of_env[0]), masks.Flags(spaces_of_env[1])
        self.mask, self.met = mask, met
        self.keys = [
            (name_of_key(key), 0.0 if isinstance(key, str) else key[1], math.prod(shape))
            for key, shape in carried.items()
            if key != SUCCESS
        ]

    def observation(self, obs: Any, mask: Any, has_ended: bool = False) -> np.ndarray:
        """An array of its own, which ends with the mask if the env has one."""
        if self.mask:
            return np.concatenate([self.flat(obs), self.flags(mask, has_ended)])
        return self.flat(obs)

    def values(self, info: Any, has_ended: bool) -> list[float] | None:
        """Success and then the carried keys; or None if all of them are 0."""
        if info:
            self.met.update(info)
        if not (has_ended or self.keys):
            return None
        flag = next((info[key] for key in SUCCESS_KEYS if key in info), 0) if has_ended else 0
        values = [float(np.all(flag) if isinstance(flag, np.ndarray) else bool(flag))]
        for name, default, size in self.keys:
            if (value := look_up(info, name)) is None:
                values += [default] * size
            else:
                self.met.add(name)
                values += (
                    [value]
                    if isinstance(value, float) and size == 1
                    else numbers(name, value, size)
                )
        return values


def look_up(info: Any, name: str) -> Any:
    """`a.b` is a key, or else `b` inside `a`."""
    if name in info or "." not in name:
        return info.get(name)
    outer, _, rest = name.partition(".")
    return look_up(info[outer], rest) if isinstance(info.get(outer), Mapping) else None


def numbers(name: str, value: Any, size: int | None = None) -> list[float]:
    if isinstance(value, Mapping):
        inner = ", ".join(f"{name}.{key}" for key in value)
        raise UsageError(f"info[{name!r}] is a dict; name one of its entries: {inner}")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"info[{name!r}] is {value!r:.60}, and only numbers can be read")
    if size not in (None, array.size):
        raise UsageError(
            f"info[{name!r}] has {array.size} numbers, not {size}; only a term of your own can "
            "read an array, and its size must not change"
        )
    return array.ravel().tolist()


class Reading(gym.Wrapper):
    """An env whose `reset` gives a flat observation, and whose `step` gives `Stepped`."""

    def __init__(self, env: gym.Env, name: str, reader: Reader) -> None:
        super().__init__(env)
        self.name, self.reader, self.steps = name, reader, 0
        self.obs: Any = None  # these two are the latest, as the env gave them
        self.info: dict[str, Any] = {}
        self.method: Callable[[], Any] | None = None
        if reader.mask == masks.METHOD:
            self.method = env.get_wrapper_attr(masks.METHOD)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        if self.unwrapped._np_random is None:  # its `reset` may never pass the seed on
            self.unwrapped.np_random = np.random.default_rng(seed)
        obs, info = reset(self.env, seed)
        self.obs, self.info, self.steps = obs, info, 0
        try:
            return self.reader.observation(obs, self._mask(info)), info
        except UsageError as problem:
            raise at_step(self.name, 0, problem) from None

    def step(self, action: Any) -> Stepped:  # type: ignore[override]
        obs, reward, terminated, truncated, info = step(self.env, action)
        self.obs, self.info, self.steps, reader = obs, info, self.steps + 1, self.reader
        try:
            if not isinstance(reward, float):
                reward = _one_number(reward)
            has_ended = bool(terminated or truncated)
            if reader.mask:
                flat = reader.observation(obs, None if terminated else self._mask(info), has_ended)
            else:
                flat = reader.flat(obs)
            values = reader.values(info, has_ended) if info or reader.keys else None
        except UsageError as problem:
            raise at_step(self.name, self.steps, problem) from None
        return flat, reward, terminated, truncated, values

    def _mask(self, info: dict[str, Any]) -> Any:
        return self.method() if self.method else info.get(masks.KEY)


def at_step(name: str, steps: int, problem: object) -> UsageError:
    when = f"step {steps:,} of an episode" if steps else "step 0, the reset"
    return UsageError(f"{name}, at {when}: {problem}")


def _one_number(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(
            f"the reward is {reward!r:.80}, and must be one number. Return their sum, or put the "
            'parts in info and weigh them, as in reward="info.speed - 0.1*info.energy"'
        )
    return float(array.item())


def reset(env: gym.Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed, options=None)
    except TypeError as error:
        for layer in layers(env):
            try:
                inspect.signature(layer.reset).bind(seed=0, options=None)
            except TypeError:
                problem = f"{type(layer).__name__}.reset doesn't take both `seed` and `options`"
                raise old_api(problem) from error
        if "unpack" in str(error):
            raise old_api("reset must return (observation, info)") from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise old_api("reset must return (observation, info)")
    return result


def step(env: gym.Env, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    try:
        obs, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:
        if "expected 5, got 4" not in str(error):
            raise
        raise old_api("step returned four values, not five") from error
    return obs, reward, terminated, truncated, info or {}


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the env."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def old_api(problem: str) -> UsageError:
    return UsageError(
        f"the env follows the old `gym` API: {problem}. In Gymnasium, `reset(self, *, seed=None, "
        "options=None)` returns (obs, info) and step returns (obs, reward, terminated, truncated, "
        "info); port the env, or wrap it with the shimmy package"
    )
