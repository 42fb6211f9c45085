"""Replay buffers, one for each seed. Shapes are static and counters are tensors, so they trace."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl_lightning.data import rings
from rl_lightning.data.frames import SIDES, Frames, Part
from rl_lightning.data.hindsight import Hindsight
from rl_lightning.envs.layout import Column, Layout, Rows
from rl_lightning.functional import n_step
from rl_lightning.types import Batch, Transition, map_tensors

ADDED = {
    "paid": Column(),  # the reward to learn from
    "discount": Column(),
    "last": Column(dtype=torch.bool),  # the env's next step in the ring doesn't follow from it
}


class Replay:
    """A ring of single steps, as they were played. A sample joins up to `n` of them.

    Given the `parts` of an observation, it keeps each of their frames once.
    """

    def __init__(
        self,
        played: Layout,
        shape: tuple[int, int],
        capacity: int,
        n: int,
        device: torch.device,
        parts: Sequence[Part] = (),
        hindsight: Hindsight | None = None,
    ) -> None:
        self.seeds, self.num_envs = shape
        self.played, self.n, self.device, self.hindsight = played, n, device, hindsight
        self.layout = played.plus(**ADDED).without(*SIDES if parts else ())
        self.capacity = capacity // self.num_envs * self.num_envs
        self.frames = [Frames(part, shape, self.capacity, device) for part in parts]
        self.can_be_traced = not (parts or hindsight)
        self.rows = self.layout.zeros(self.seeds, self.capacity, device=device)
        self.added = torch.zeros((), dtype=torch.long, device=device)
        self.member = torch.arange(self.seeds, device=device)[:, None]

    def add(self, rows: Rows, paid: Tensor, gamma: float | Tensor) -> Tensor:
        """Store `[T, S, E]`, and return the places `[T * E]` that the new steps took."""
        more = {"discount": gamma * torch.ones_like(paid), "last": self.played.ended(rows)}
        packed = self.layout.pack(**self.played.views(rows), paid=paid, **more)
        places = rings.write(self.rows, self.added, packed)
        if self.frames:
            sizes = [frames.part.size for frames in self.frames]
            sides = (self.played.view(rows, side).split(sizes, -1) for side in SIDES)
            for frames, obs, next_obs in zip(self.frames, *sides):
                frames.add(obs, next_obs, int(self.added))
        if self.hindsight:
            self.hindsight.watch(self.played.transitions(rows))
        self.added += len(places)
        return places

    def _take(self, name: str, places: Tensor) -> Tensor:
        """A column at `places` `[..., S, B]`."""
        if name in self.layout.columns:
            rows = tuple(x.flatten(0, 1) for x in self.rows)
            return self.layout.take(rows, name, self.member * self.capacity + places)
        number = self.added - 1 - self._age(places)
        parts = [frames.take(name, self.member, number) for frames in self.frames]
        return torch.cat(parts, -1) if parts[1:] else parts[0]

    def _age(self, places: Tensor) -> Tensor:
        """How many steps, of all envs, have been added since."""
        return (self.added - 1 - places) % self.capacity

    def sample(self, updates: int, batch_size: int) -> tuple[Batch, Tensor]:
        """Unscaled minibatches `[U, S, B, ...]`, and the places that they came from."""
        places, weight = self._draw((updates, self.seeds, batch_size))
        take, final = self._take, places
        if self.hindsight:
            return self._relabelled(self.hindsight, places, weight), places
        if self.n == 1:
            reward, discount = take("paid", places), take("discount", places)
        else:
            later, last = self._runs(places)
            reward, discount, k = n_step(take("paid", later), take("discount", later), last)
            final = (places + k * self.num_envs) % self.capacity
        outcome = (take(name, final) for name in ("next_obs", "terminated", "truncated"))
        fields = take("obs", places), take("action", places), reward, *outcome, discount, weight
        return Batch(*fields), places

    def _runs(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The places `[n, U, S, B]` of each env's next steps, and which of them end a run."""
        strides = self.num_envs * torch.arange(self.n, device=self.device).view(-1, 1, 1, 1)
        later = (places + strides) % self.capacity
        return later, self._take("last", later) | (self._age(places) < strides + self.num_envs)

    def _relabelled(self, hindsight: Hindsight, places: Tensor, weight: Tensor) -> Batch:
        later, last = self._runs(places)
        ahead = self._steps_left(places)
        later = torch.where(last.cumsum(0) > last.long(), places, later)  # none that is unfilled
        take = functools.partial(self._take, places=later)
        steps = Transition(*map(take, Transition._fields[:-1]))  # type: ignore[arg-type]
        ahead = (torch.rand(ahead.shape, device=self.device) * (ahead + 1)).long().minimum(ahead)
        future = self._take("next_obs", (places + ahead * self.num_envs) % self.capacity)
        steps, paid = hindsight.relabel(steps, take("paid"), future)
        reward, discount, k = n_step(paid, take("discount"), last | steps.terminated)
        ends = steps.next_obs, steps.terminated, steps.truncated
        index = torch.arange(k.numel(), device=self.device).view_as(k) + k * k.numel()
        outcome = map_tensors(lambda x: x.flatten(0, 3)[index], ends)
        return Batch(steps.obs[0], steps.action[0], reward, *outcome, discount, weight)  # type: ignore[call-arg]

    def _steps_left(self, places: Tensor) -> Tensor:
        """How many later steps of the same episode the ring holds."""
        filled = min(int(self.added), self.capacity)
        last = self.layout.view(self.rows, "last")[:, :filled].bool()
        last[:, (self.added + torch.arange(-self.num_envs, 0, device=self.device)) % filled] = True
        by_env = last.unflatten(1, (-1, self.num_envs)).mT  # [S, E, T]
        twice = torch.cat([by_env, by_env], -1)  # as an episode may go round the ring's end
        ends, length = twice.flatten().nonzero()[:, 0], twice.shape[-1]
        own = (self.member * self.num_envs + places % self.num_envs) * length
        own = own + places // self.num_envs
        return ends[torch.searchsorted(ends, own)] - own

    def _draw(self, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
        fraction = torch.rand(shape, dtype=torch.float64, device=self.device)
        places = (fraction * self.added.clamp(max=self.capacity)).long()
        return places, torch.ones(shape, device=self.device)

    def cut(self, envs: Tensor) -> None:
        """Keep these envs' `[S, E]` latest steps from stretching into the ones that come next."""
        newest = (self.added + torch.arange(-self.num_envs, 0, device=self.device)) % self.capacity
        last = self.layout.view(self.rows, "last")
        last[:, newest] = last[:, newest].masked_fill(envs, 1)

    def state_dict(self) -> dict[str, Any]:
        added = int(self.added)
        state = {"steps": rings.split(self.layout, self.rows, added), "added": self.added}
        state |= {"frames": [own.state_dict(added) for own in self.frames]} if self.frames else {}
        return state | ({"arrivals": self.hindsight.arrivals} if self.hindsight else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rings.join(self.layout, self.rows, state["steps"])
        self.added.copy_(state["added"])
        for i, frames in enumerate(self.frames):
            frames.load_state_dict(state["frames"][i])
        if self.hindsight:
            self.hindsight.arrivals.copy_(state["arrivals"])

    def take_over(self, earlier: "Replay") -> None:
        for own, old in zip([self, *self.frames], [earlier, *earlier.frames]):
            own.rows = tuple(x.to(self.device) for x in old.rows)  # type: ignore[attr-defined]


class PrioritizedReplay(Replay):
    """Samples in proportion to `error ** alpha` (Schaul et al. 2016).

    Priorities sit in a sum tree of two levels: a draw picks a bucket, then a place within it.
    """

    BUCKET = 64

    def __init__(self, *args: Any, alpha: float | Tensor, beta: Tensor) -> None:
        super().__init__(*args)
        self.alpha, self.beta = alpha, beta
        buckets = -(-self.capacity // self.BUCKET)
        self.priority = torch.zeros(self.seeds, buckets * self.BUCKET, device=self.device)
        self.sums = torch.zeros(self.seeds, buckets, device=self.device)
        self.highest = torch.ones(self.seeds, 1, device=self.device)

    def add(self, rows: Rows, paid: Tensor, gamma: float | Tensor) -> Tensor:
        places = super().add(rows, paid, gamma)
        self.priority[:, places] = self.highest
        self._sum_up(places.expand(self.seeds, -1))
        return places

    def prioritize(self, places: Tensor, errors: Tensor) -> None:
        """Note the absolute errors `[U, S, B]` of the transitions that were sampled."""
        places, errors = places.transpose(0, 1).flatten(1), errors.transpose(0, 1).flatten(1)
        priority = (errors.abs().nan_to_num(1.0, 1.0) + 1e-6) ** self.alpha
        # A place may have been drawn twice; taking the larger keeps the result deterministic.
        self.priority.scatter_reduce_(1, places, priority, "amax", include_self=False)
        self.highest.copy_(torch.maximum(self.highest, priority.amax(1, keepdim=True)))
        self._sum_up(places)

    def _buckets(self, which: Tensor) -> Tensor:
        return self.priority.unflatten(1, (-1, self.BUCKET))[self.member, which]

    def _sum_up(self, places: Tensor) -> None:
        buckets = places // self.BUCKET
        self.sums[self.member, buckets] = self._buckets(buckets).sum(-1)

    def _draw(self, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
        updates, seeds, batch_size = shape
        # In (0, 1], so that a draw never lands on a place whose priority is 0.
        outer, inner = 1 - torch.rand(2, seeds, updates * batch_size, device=self.device)
        edges = self.sums.double().cumsum(-1)
        bucket = torch.searchsorted(edges, outer * edges[:, -1:])
        edges = self._buckets(bucket).cumsum(-1)
        places = bucket * self.BUCKET + (edges < inner.unsqueeze(-1) * edges[..., -1:]).sum(-1)
        places = places.view(seeds, updates, batch_size).transpose(0, 1)
        priority = self.priority[self.member, places]
        return places, ((priority.amin(-1, keepdim=True) / priority) ** self.beta).contiguous()

    def state_dict(self) -> dict[str, Any]:
        tree = {"priority": self.priority, "sums": self.sums, "highest": self.highest}
        return super().state_dict() | tree

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in ("priority", "sums", "highest"):
            getattr(self, name).copy_(state[name])
