"""The base of envs that are written as tensor operations."""

import functools
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine import RandomStream
from rl_lightning.types import UsageError, map_tensors

State = Any
"""A tensor, or a tuple or a dict of them."""


class TensorEnv:
    """One env as pure functions of tensors. Training batches it, compiles it and runs it on a GPU.

    Write `reset` and `step`, with `torch.where` in place of `if` on a tensor. `observe`,
    `action_masks` and `render` are optional.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None = None
    reward_threshold: float | None = None  # the mean return that counts as solved
    render_fps = 30
    takes_batches = False  # do its functions take any leading axes, and `reset` their sizes?

    def reset(self) -> State:
        """A first state, drawn with torch's own random functions."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def step(self, state: State, action: Tensor) -> tuple[Any, ...]:
        """The next state, the reward, whether it terminated, and optionally an `info` dict."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def observe(self, state: State) -> Any:
        """What the agent sees, nested as `observation_space` is."""
        return state

    def action_masks(self, state: State) -> Tensor | None:
        """Which actions are allowed."""
        return None

    def render(self, state: State) -> np.ndarray:
        """A uint8 RGB picture."""
        raise NotImplementedError

    def start(self, seed: int) -> State:
        """The first state of an episode that is reset with this seed."""
        with RandomStream(seed):
            return self.reset()

    def gymnasium(self, render_mode: str | None = None, time_limit: int | None = None) -> gym.Env:
        """The same env as an ordinary Gymnasium one."""
        env, limit = AsGymnasium(self, render_mode), time_limit or self.max_episode_steps
        return gym.wrappers.TimeLimit(env, limit) if limit else env


class Outcome(NamedTuple):
    state: State
    reward: Tensor
    terminated: Tensor
    info: dict[str, Tensor]


def outcome(env: TensorEnv, state: State, action: Tensor) -> Outcome:
    """`env.step`, with tensors in place of plain numbers."""
    result = env.step(state, action)
    has_info = isinstance(result, tuple) and len(result) == 4 and isinstance(result[3], dict)
    if not (has_info or isinstance(result, tuple) and len(result) == 3):
        raise UsageError(
            f"{type(env).__name__}.step must return (state, reward, terminated), and may add an "
            "info dict; the time limit is max_episode_steps"
        )

    def tensor(x: Any) -> Tensor:
        return x if isinstance(x, Tensor) else torch.full((), x, device=action.device)

    info = {key: tensor(x) for key, x in result[3].items()} if has_info else {}
    return Outcome(result[0], tensor(result[1]), tensor(result[2]), info)


class AsGymnasium(gym.Env):
    def __init__(self, env: TensorEnv, render_mode: str | None) -> None:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UsageError(f"{type(env).__name__} needs a Gymnasium space as its {name}")
        self.tensor_env, self.render_mode = env, render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        modes = [] if type(env).render is TensorEnv.render else ["rgb_array"]
        self.metadata = {"render_modes": modes, "render_fps": env.render_fps}

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.state, self.random = self.tensor_env.start(seed), RandomStream(seed, 1)
        with self.random:
            return self._seen({})

    @torch.no_grad()
    def step(self, action: Any) -> Any:
        is_index = not np.issubdtype(self.action_space.dtype, np.floating)
        action = torch.tensor(np.array(action), dtype=torch.long if is_index else torch.float32)
        with self.random:
            self.state, reward, terminated, info = outcome(self.tensor_env, self.state, action)
            obs, info = self._seen(info)
        return obs, reward.squeeze().double().tolist(), bool(terminated), False, info

    def _seen(self, info: dict[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        if (mask := self.tensor_env.action_masks(self.state)) is not None:
            info = info | {"action_mask": mask.to(torch.int8)}
        obs = _as_arrays(self.observation_space, self.tensor_env.observe(self.state))
        return obs, map_tensors(lambda x: x.numpy().copy() if x.ndim else x.item(), info)

    def render(self) -> Any:
        picture = self.tensor_env.render(self.state) if self.render_mode else None
        return map_tensors(functools.partial(Tensor.numpy, force=True), picture)


def _as_arrays(space: Any, obs: Any) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _as_arrays(inner, obs[key]) for key, inner in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_as_arrays, space, obs))
    if not isinstance(obs, Tensor):
        raise UsageError(f"observe must turn a state into a tensor for {space}, not {obs!r:.60}")
    return obs.numpy().astype(space.dtype)[()]
