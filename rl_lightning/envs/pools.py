"""What differs between vector envs: how they are seeded, reset in part, and limited in time."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rl_lightning.envs import generators, masks
from rl_lightning.envs.reading import layers


class Pool:
    """Gymnasium's own, EnvPool's, or one that does its own batching."""

    def __init__(self, envs: VectorEnv) -> None:
        self.envs, self.width, inner = envs, envs.num_envs, envs.unwrapped
        self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.holds_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.is_envpool = hasattr(inner, "all_env_ids")
        self.resets_in_part = (
            self.holds_envs or self.is_envpool or self.mode is AutoresetMode.DISABLED
        )

    @property
    def inner(self) -> Any:
        return self.envs.unwrapped

    def has(self, name: str) -> bool:
        if self.holds_envs:
            return bool(self.inner.call("has_wrapper_attr", name)[0])
        return hasattr(self.inner, name)

    def call(self, name: str) -> Any:
        """A method's result for each env."""
        return self.inner.call(name) if self.holds_envs else getattr(self.inner, name)()

    def time_limit(self) -> int | None:
        if self.holds_envs:
            name = "_max_episode_steps"
            return self.inner.get_attr(name)[0] if self.has(name) else None
        if self.is_envpool:
            limit = self.inner.config["max_episode_steps"]
            return limit if limit < 2**31 - 1 else None
        own = getattr(self.inner, "max_episode_steps", None)
        return own or getattr(self.inner.spec, "max_episode_steps", None)

    def reset(self, seeds: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        """Every env, each from its own seed if the pool takes several."""
        if self.is_envpool:
            self._make_envpool_anew(seeds)
            return self.envs.reset()
        if isinstance(self.inner, AsyncVectorEnv):  # its workers were forked with the same state
            jobs = [functools.partial(generators.seed_all, seed) for seed in seeds]
            self.inner.set_attr("seed_global_generators", jobs)
            self.inner.call("seed_global_generators")
        return self.envs.reset(seed=list(seeds) if self.holds_envs else seeds[0])  # type: ignore[arg-type]

    def _make_envpool_anew(self, seeds: Sequence[int]) -> None:
        """It takes seeds only as it is made."""
        old, spec = self.inner, type(self.inner.spec)
        chosen = {"env_seed": [seed % 2**31 for seed in seeds], "batch_size": self.width}
        new = type(old)(spec(spec.gen_config(**old.config | chosen)))
        vars(new).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
        if wrappers := layers(self.envs)[:-1]:
            wrappers[-1].env = new
        else:
            self.envs = new
        old.close()

    def reset_some(
        self, which: np.ndarray, seeds: Sequence[int]
    ) -> tuple[Any, dict[str, Any], Any]:
        """Also where each of these envs lies in the results: EnvPool's have no others."""
        seed: Any = list(seeds) if self.holds_envs else None
        obs, info = self.envs.reset(seed=seed, options={"reset_mask": which.copy()})
        places = np.argsort(info["env_id"]) if self.is_envpool else np.flatnonzero(which)
        return obs, info, places

    def one(self, obs: Any, place: int) -> Any:
        """One env's part of a batch of observations."""
        if isinstance(obs, Mapping):
            return {key: self.one(part, place) for key, part in obs.items()}
        if isinstance(self.envs.single_observation_space, gym.spaces.Text | gym.spaces.OneOf):
            return list(iterate(self.envs.observation_space, obs))[place]
        return tuple(self.one(x, place) for x in obs) if isinstance(obs, tuple) else obs[place]

    def batch(self, actions: Sequence[Any]) -> Any:
        return np.array(actions, self.envs.single_action_space.dtype)


def info_of(info: Mapping[str, Any], place: int) -> dict[str, Any]:
    """One env's part of a vector env's `info`, in which `_key` says who has `key`."""
    own = {}
    for key, values in info.items():
        has_it = info.get(f"_{key}")
        if str(key).startswith("_") or has_it is not None and not has_it[place]:
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, place)
        else:
            is_batch = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[key] = values[place] if is_batch else values
    return own


class Single(gym.Env):
    """A vector of one env as an ordinary env, for whatever plays whole episodes."""

    def __init__(self, envs: VectorEnv) -> None:
        self.pool = Pool(envs)
        self.observation_space = envs.single_observation_space
        self.action_space, self.metadata = envs.single_action_space, envs.metadata
        self.is_reset = False  # by itself, at its latest step
        if self.pool.has(masks.METHOD):
            self.action_masks = lambda: None if self.is_reset else self.pool.call(masks.METHOD)[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        (obs, info), self.is_reset = self.pool.reset([seed or 0]), False
        return self.pool.one(obs, 0), info_of(info, 0)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, infos = self.pool.envs.step(self.pool.batch([action]))
        obs, info = self.pool.one(obs, 0), info_of(infos, 0)
        self.is_reset = self.pool.mode is AutoresetMode.SAME_STEP and "final_obs" in info
        if self.is_reset:
            obs, info = info["final_obs"], info.get("final_info", {})
        return obs, reward[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        inner = self.pool.inner
        if isinstance(inner, SyncVectorEnv):  # one in a worker must have been made to render
            inner = inner.envs[0].unwrapped
        setattr(inner, "_render_mode" if self.pool.is_envpool else "render_mode", self.render_mode)
        frames = self.pool.envs.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.pool.envs.close()
