"""Replay buffers, one for each seed. Shapes are static and counters are tensors, so they trace."""

import functools
from typing import Any

import torch
from torch import Tensor

from rl_lightning.envs.layout import Column, Layout, Rows
from rl_lightning.functional import n_step
from rl_lightning.types import Batch

PIECE_BYTES = 2**26

ADDED = {
    "paid": Column(),  # the reward to learn from
    "discount": Column(),
    "last": Column(dtype=torch.bool),  # the env's next step in the ring doesn't follow from it
}


class Replay:
    """A ring of single steps, as they were played. A sample joins up to `n` of them."""

    def __init__(
        self, played: Layout, shape: tuple[int, int], capacity: int, n: int, device: torch.device
    ) -> None:
        self.seeds, self.num_envs = shape
        self.played, self.layout, self.n, self.device = played, played.plus(**ADDED), n, device
        self.capacity = capacity // self.num_envs * self.num_envs
        self.rows = self.layout.zeros(self.seeds, self.capacity, device=device)
        self.added = torch.zeros((), dtype=torch.long, device=device)
        self.member = torch.arange(self.seeds, device=device)[:, None]

    def add(self, rows: Rows, paid: Tensor, gamma: float | Tensor) -> Tensor:
        """Store `[T, S, E]`, and return the places `[T * E]` that the new steps took."""
        count = len(paid) * self.num_envs
        more = {"discount": gamma * torch.ones_like(paid), "last": self.played.ended(rows)}
        packed = self.layout.pack(**self.played.views(rows), paid=paid, **more)
        places = (self.added + torch.arange(count, device=self.device)) % self.capacity
        for ring, new in zip(self.rows, packed):
            ring[:, places] = new.transpose(0, 1).flatten(1, 2)
        self.added += count
        return places

    def sample(self, updates: int, batch_size: int) -> tuple[Batch, Tensor]:
        """Unscaled minibatches `[U, S, B, ...]`, and the places that they came from."""
        places, weight = self._draw((updates, self.seeds, batch_size))
        rows, start = tuple(x.flatten(0, 1) for x in self.rows), self.member * self.capacity
        take = functools.partial(self.layout.take, rows)
        first = final = start + places
        if self.n == 1:
            reward, discount = take("paid", first), take("discount", first)
        else:
            strides = self.num_envs * torch.arange(self.n, device=self.device).view(-1, 1, 1, 1)
            later = start + (places + strides) % self.capacity
            is_newest = (self.added - 1 - places) % self.capacity < strides + self.num_envs
            last = take("last", later) | is_newest
            reward, discount, k = n_step(take("paid", later), take("discount", later), last)
            final = start + (places + k * self.num_envs) % self.capacity
        outcome = (take(name, final) for name in ("next_obs", "terminated", "truncated"))
        fields = take("obs", first), take("action", first), reward, *outcome, discount, weight
        return Batch(*fields), places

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
        """Each seed's steps, in pieces. A piece has the columns by name, and no copy is made."""
        size = max(1, PIECE_BYTES // self.layout.step_bytes)
        filled = zip(*(ring[:, : self.added].cpu() for ring in self.rows))
        # A slice is saved with the whole of its storage; through NumPy it gets one of its own.
        pieces = [
            [
                self.layout.views(tuple(torch.from_numpy(x.numpy()) for x in piece))
                for piece in zip(*(x.split(size) for x in own))
            ]
            for own in filled
        ]
        return {"steps": pieces, "added": self.added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """It empties the saved steps, so that each piece is freed as soon as it has been copied."""
        columns = self.layout.views(self.rows)
        for member, pieces in enumerate(state["steps"]):
            end = 0
            while pieces:
                start, end = end, end + len(pieces[0]["paid"])
                for name, column in columns.items():
                    column[member, start:end] = pieces[0][name].view(-1, *column.shape[2:])
                del pieces[0]
        self.added.copy_(state["added"])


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
