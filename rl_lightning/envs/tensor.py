"""Playing a tensor env, so that acting and stepping compile as one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine import Engine, RandomStream, placement
from rl_lightning.engine.idioms import ForEach
from rl_lightning.engine.population import batched
from rl_lightning.envs import spaces
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.base import State, outcome
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.reading import at_step
from rl_lightning.envs.task import Task
from rl_lightning.types import (
    SUCCESS,
    SUCCESS_KEYS,
    UsageError,
    map_tensors,
    name_of_key,
    tensors_in,
)

CHUNK = 32  # steps between looks at whether every episode has ended
NEVER = 2**62


class TensorEnvs(Envs):
    def __init__(
        self,
        task: Task,
        shape: tuple[int, int],
        policy: Policy,
        actions: Actions,
        engine: Engine,
        name: str,
    ) -> None:
        assert task.physics
        self.physics, self.time_limit, self.shape = task.physics, task.time_limit, shape
        self.layout, self.space = task.layout(actions), task.observation_space
        self.policy, self.actions, self.device = policy, actions, engine.device
        self.name, self.has_mask, self.obs_dtype = task.name, bool(task.mask_size), task.obs_dtype
        self.elapsed = torch.zeros(shape, device=self.device, dtype=torch.long)
        self.stuck_at = torch.full((), NEVER, device=self.device)  # the first empty mask's step
        self.placement = placement.on(self.device)
        with RandomStream(0, device=self.device):
            self.state = self._try_a_step()
        self._put(self._each(self.physics.reset))
        if isinstance(self.placement, placement.OnDevice):
            self.placement.settle()
        self.step = engine.accelerate(self._step, name, self.physics, self.space)

    def _try_a_step(self) -> State:
        """Gives room for a state, which has the dtypes that a step leaves."""
        first = self._each(self.physics.reset)
        nothing = self.actions.column.zeros(*self.shape, device=self.device)
        after = self._move(map_tensors(torch.clone, first), self.actions(nothing)).state
        self._observe(after)
        shapes = [[tuple(x.shape[2:]) for x in tensors_in(state)] for state in (first, after)]
        if shapes[0] != shapes[1]:
            raise UsageError(
                f"{self.name}'s state must keep its shapes, but reset gives {shapes[0]} and step "
                f"gives {shapes[1]}"
            )
        dtypes = (torch.result_type(*pair) for pair in zip(tensors_in(first), tensors_in(after)))
        return map_tensors(lambda x: x.new_zeros(x.shape, dtype=next(dtypes)), first)

    def _each(self, function: Callable[..., Any], *args: Any) -> Any:
        """What is written for one env, for all `[S, E]` of them."""

        def for_one(own: Tensor, *own_args: Any) -> Any:
            with ForEach(own):
                return function(*own_args)

        with self.placement:
            if self.physics.takes_batches:
                return function(*args or self.shape)
            flat = map_tensors(lambda x: x.flatten(0, 1), (self.elapsed, *args))
            each = batched(for_one, self.name, *flat)
        return map_tensors(lambda x: x.unflatten(0, self.shape).to(self.device), each)

    def _move(self, state: State, action: Tensor) -> Any:
        return self._each(lambda s, a: outcome(self.physics, s, a), state, action)

    def _observe(self, state: State) -> Tensor:
        flat = spaces.flatten(self.space, self._each(self.physics.observe, state), self.shape)
        if self.has_mask:
            mask = self._each(self.physics.action_masks, state).flatten(2)
            return torch.cat([flat.to(self.obs_dtype), mask.to(self.obs_dtype)], -1)
        return flat.to(self.obs_dtype)

    def _put(self, state: State) -> None:
        for kept, new in zip(tensors_in(self.state), tensors_in(state), strict=True):
            kept.copy_(new)

    def _step(self) -> Rows:
        # A user's step may change its argument in place.
        state = map_tensors(torch.clone, self.state)
        obs = self._observe(state)
        action = self.policy(obs)
        state, reward, terminated, info = self._move(state, self.actions(action))
        reward, terminated = self._number(reward), self._number(terminated).bool()
        elapsed = self.elapsed + 1
        truncated = elapsed >= self.time_limit
        done, next_obs = terminated | truncated, self._observe(state)
        if self.has_mask:
            next_obs = self._note_empty_masks(obs, next_obs)
        ends = {"terminated": terminated, "truncated": truncated, "info": self._carried(info, done)}
        row = self.layout.pack(obs=obs, action=action, reward=reward, next_obs=next_obs, **ends)
        anew = iter(tensors_in(self._each(self.physics.reset)))
        self._put(map_tensors(lambda x: torch.where(_like(done, x), next(anew), x), state))
        self.elapsed.copy_(elapsed.masked_fill(done, 0))
        return row

    def _number(self, x: Tensor) -> Tensor:
        return x.reshape(self.shape) if x.ndim else x.expand(self.shape)

    def _carried(self, info: dict[str, Tensor], done: Tensor) -> Tensor:
        parts = []
        for key, shape in self.layout.info.items():
            names = SUCCESS_KEYS if key == SUCCESS else (name_of_key(key),)
            if (found := next((info[name] for name in names if name in info), None)) is None:
                default = 0.0 if isinstance(key, str) else key[1]
                found = torch.full(self.shape + shape, default, device=self.device)
            found = found.reshape(*self.shape, -1)
            parts.append((found.bool() & done[..., None] if key == SUCCESS else found).float())
        return torch.cat(parts, -1)

    def _note_empty_masks(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        """Gives `next_obs`, in which an empty mask, as an episode may end with, allows anything."""
        size = self.actions.mask_size
        stuck = torch.where(self.actions.allows_any(obs), NEVER, self.elapsed)
        self.stuck_at.copy_(torch.minimum(self.stuck_at, stuck.amin()))
        mask = torch.where(self.actions.allows_any(next_obs)[..., None], next_obs[..., -size:], 1)
        return torch.cat([next_obs[..., :-size], mask], -1)

    def check(self) -> None:
        if self.has_mask and (steps := int(self.stuck_at)) < NEVER:
            raise at_step(self.name, steps, "the action mask allows nothing")

    def rollout(self, steps: int) -> Rows:
        if isinstance(self.placement, placement.OnDevice):
            self.placement.refresh()
        step = self.step.bind()
        return tuple(map(torch.stack, zip(*[step() for _ in range(steps)])))

    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        if starts is None:
            self._put(self._each(self.physics.reset))
        else:
            states = [tensors_in(self.physics.start(seed)) for seed in starts]
            self._put(list(map(torch.stack, zip(*states))))
        self.elapsed.zero_()
        endings = torch.zeros_like(self.elapsed)
        # Looking makes a GPU's host wait, which training, the caller with no `starts`, never does.
        may_look = self.elapsed.is_cpu or starts is not None
        for played in range(0, self.time_limit, CHUNK):
            rows = self.rollout(min(CHUNK, self.time_limit - played))
            done = self.layout.ended(rows)
            so_far = endings + done.cumsum(0)
            yield rows, so_far == done
            endings = so_far[-1]
            if may_look and endings.all():
                return

    def state_dict(self) -> dict[str, Any]:
        return {"state": tensors_in(self.state), "elapsed": self.elapsed}

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self._put(state["state"])
        self.elapsed.copy_(state["elapsed"])
        return torch.zeros_like(self.elapsed, dtype=torch.bool)


def _like(flags: Tensor, x: Tensor) -> Tensor:
    return flags.view(flags.shape + (1,) * (x.ndim - flags.ndim))
