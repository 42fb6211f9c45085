"""Keeping each frame of large observations once, and putting observations together again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from rl_lightning.data import rings
from rl_lightning.envs import images
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.envs.task import Task

FEWEST_NUMBERS = 256  # a smaller array costs less to keep twice than to look up
SIDES = ("obs", "next_obs")


class Part(NamedTuple):
    """A stretch of the flat observation, which is `stack` frames with the newest last."""

    size: int
    stack: int
    dtype: torch.dtype


def parts_of(task: Task) -> list[Part]:
    """None, unless some part is a large array of bytes, or is large and stacked."""
    parts, end, stack = [], 0, task.habits.stack
    for _, start, leaf in images.leaves(task.observation_space):
        size, is_bytes = flatdim(leaf), images.holds_bytes(leaf)
        is_stacked = stack > 1 and size % stack == 0 and (leaf.shape or [0])[0] in (stack, size)
        if size >= FEWEST_NUMBERS and (is_bytes or is_stacked):
            own = Part(
                size, stack if is_stacked else 1, torch.uint8 if is_bytes else task.obs_dtype
            )
            parts += [Part(start - end, 1, task.obs_dtype), own]
            end = start + size
    parts += [Part(task.obs_size - end, 1, task.obs_dtype)] if parts else []
    return [part for part in parts if part.size]


def step_bytes(parts: Sequence[Part]) -> int:
    return sum(part.size // part.stack * part.dtype.itemsize + 16 for part in parts)


class Frames:
    """One part of the observations of a ring of steps. What comes out is exactly what went in.

    A step keeps the newest frame of its `next_obs`. An observation that doesn't follow from the
    one before it, as at a reset, is kept whole, as a head. So every observation is a head and an
    age: how many frames have been pushed into it since. Steps are numbered in the order of adding.
    """

    def __init__(
        self, part: Part, shape: tuple[int, int], capacity: int, device: torch.device
    ) -> None:
        seeds, self.num_envs = shape
        self.part, self.length = part, capacity + part.stack * self.num_envs
        frame = Column((part.size // part.stack,), part.dtype, part.dtype)
        origin = Column((2,), torch.int32, torch.int32)  # a head and an age
        self.layout = Layout(frame=frame, obs=origin, next_obs=origin)
        self.rows = self.layout.zeros(seeds, self.length, device=device)
        self.heads = frame.zeros(0, part.stack, device=device)
        self.needed_until = torch.zeros(0, dtype=torch.long, device=device)  # of each head
        self.latest: tuple[Tensor, Tensor] | None = None  # each env's `next_obs`, and its origin

    def add(self, obs: Tensor, next_obs: Tensor, added: int) -> None:
        """`[T, S, E, size]`, which follow `added` earlier steps."""
        stack, device = self.part.stack, obs.device
        obs, next_obs = (x.to(self.part.dtype).unflatten(-1, (stack, -1)) for x in (obs, next_obs))
        before, origin = self.latest or (
            obs[0],
            obs.new_zeros((*obs.shape[1:3], 2), dtype=torch.long),
        )
        is_reset = torch.cat([_differ(obs[:1], before), _differ(obs[1:], next_obs[:-1])])
        is_reset[0] |= self.latest is None
        has_jumped = _differ(next_obs[..., :-1, :], obs[..., 1:, :])

        # Along time, `obs` and `next_obs` now take turns.
        is_head = torch.stack([is_reset, has_jumped], 1).flatten(0, 1)
        head = origin[..., 0].expand(is_head.shape).clone()
        for side, (whole, is_new) in enumerate([(obs, is_reset), (next_obs, has_jumped)]):
            head[side::2][is_new] = self._keep(whole[is_new], added, len(obs))
        turn = torch.arange(len(is_head), device=device).view(-1, 1, 1)
        since = torch.where(is_head, turn, -1).cummax(0).values
        age = (turn + 1) // 2 - (since + 1) // 2 + origin[..., 1] * (since < 0)
        origins = torch.stack([head.gather(0, since.clamp(min=0)), age.clamp(max=stack)], -1)

        new = self.layout.pack(frame=next_obs[..., -1, :], obs=origins[::2], next_obs=origins[1::2])
        rings.write(self.rows, added, new)
        self.latest = next_obs[-1].clone(), origins[-1]

    def _keep(self, heads: Tensor, added: int, steps: int) -> Tensor:
        """Gives the places that they took."""
        free = (self.needed_until <= added).nonzero()[:, 0]
        if (lacking := len(heads) - len(free)) > 0:
            more = max(lacking, len(self.heads) // 2)
            self.heads = torch.cat([self.heads, heads.new_zeros(more, *heads.shape[1:])])
            self.needed_until = torch.cat([self.needed_until, free.new_zeros(more)])
            return self._keep(heads, added, steps)
        self.heads[free := free[: len(heads)]] = heads
        self.needed_until[free] = added + steps * self.num_envs + self.length
        return free

    def take(self, side: str, member: Tensor, number: Tensor) -> Tensor:
        """The `obs` or `next_obs` of these steps of these seeds, with an axis more."""
        stack, rows = self.part.stack, tuple(x.flatten(0, 1) for x in self.rows)
        start, frame = member * self.length, torch.arange(stack, device=number.device)
        head, age = self.layout.take(rows, side, start + number % self.length).unbind(-1)
        back = (stack - 1 - frame + (side == "obs")) * self.num_envs
        places = start[..., None] + (number[..., None] - back) % self.length
        frames = self.layout.take(rows, "frame", places)
        *step, place = (frame + age[..., None] < stack).nonzero(as_tuple=True)
        frames[*step, place] = self.heads[head[*step], place + age[*step]]
        return frames.flatten(-2)

    def state_dict(self, added: int) -> dict[str, Any]:
        steps = rings.split(self.layout, self.rows, added)
        return {"steps": steps, "heads": self.heads, "needed_until": self.needed_until}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rings.join(self.layout, self.rows, state["steps"])
        self.heads = state["heads"].to(self.heads.device, copy=True)
        self.needed_until = state["needed_until"].to(self.heads.device, copy=True)


def _differ(a: Tensor, b: Tensor) -> Tensor:
    return (a != b).flatten(-2).any(-1)
