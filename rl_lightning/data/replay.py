"""Replay buffers, one for each seed. Shapes are static and counters are tensors, so they trace."""

from typing import Any

import torch
from torch import Tensor

from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import TRUNCATED, pack, unpack
from rl_lightning.functional import n_step
from rl_lightning.types import Batch, Transition

PIECE_BYTES = 2**26


class Replay:
    """A ring of n-step transitions, sampled uniformly.

    Steps are stretched to n steps on the way in, so a sample is one lookup. The newest `n - 1`
    can't reach their full length yet; the next block writes them again.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        capacity: int,
        obs_size: int,
        actions: Actions,
        gamma: float,
        n: int,
        device: torch.device,
    ) -> None:
        seeds, self.num_envs = shape
        self.actions, self.gamma, self.n, self.device = actions, gamma, n, device
        self.capacity = capacity // self.num_envs * self.num_envs
        width = 2 * obs_size + actions.size + 3
        self.rows = torch.empty(seeds, self.capacity, 1 + width, device=device)  # discount first
        self.recent = torch.zeros(n - 1, *shape, width, device=device)
        self.recent[..., TRUNCATED] = 1  # before the first step there is nothing to stretch
        self.added = torch.zeros((), dtype=torch.long, device=device)
        self.member = torch.arange(seeds, device=device)[:, None]

    def add(self, steps: Transition) -> Tensor:
        """Store `[T, S, E, ...]`, and return the places `[T * E]` that the new steps took."""
        count = len(steps.reward) * self.num_envs
        window = torch.cat([self.recent, pack(steps)])
        self.recent.copy_(window[len(steps.reward) :])
        stretched, discount = n_step(unpack(window, self.actions), self.gamma, self.n)
        rows = torch.cat([discount.unsqueeze(-1), pack(stretched)], -1)
        offsets = torch.arange((1 - self.n) * self.num_envs, count, device=self.device)
        places = (self.added + offsets) % self.capacity
        self.rows[:, places] = rows.transpose(0, 1).flatten(1, 2)
        self.added += count
        return places[-count:]

    def sample(self, updates: int, batch_size: int) -> tuple[Batch, Tensor]:
        """Minibatches `[U, S, B, ...]`, and the places that they came from."""
        places, weight = self._draw((updates, len(self.rows), batch_size))
        # Several times quicker than `self.rows[self.member, places]`.
        flat = (self.member * self.capacity + places).flatten()
        rows = self.rows.flatten(0, 1).index_select(0, flat).unflatten(0, places.shape)
        batch = (*unpack(rows[..., 1:], self.actions), rows[..., 0], weight)
        return Batch(*(field.contiguous() for field in batch)), places

    def _draw(self, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
        fraction = torch.rand(shape, dtype=torch.float64, device=self.device)
        places = (fraction * self.added.clamp(max=self.capacity)).long()
        return places, torch.ones(shape, device=self.device)

    def cut(self, envs: Tensor) -> None:
        """Keep these envs' `[S, E]` latest steps from stretching into the ones that come next."""
        self.recent[-1:, envs, TRUNCATED] = 1

    def state_dict(self) -> dict[str, Any]:
        filled = self.rows[:, : self.added].cpu()
        size = max(1, PIECE_BYTES // self.rows[0, 0].nbytes)
        # A slice is saved with the whole of its storage; through NumPy it gets one of its own.
        pieces = [[torch.from_numpy(x.numpy()) for x in own.split(size)] for own in filled]
        return {"rows": pieces, "recent": self.recent, "added": self.added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """It empties the saved rows, so that each piece is freed as soon as it has been copied."""
        for own, pieces in zip(self.rows, state["rows"], strict=True):
            start = 0
            while pieces:
                own[start : (start := start + len(pieces[0]))] = pieces[0]
                del pieces[0]
        self.recent.copy_(state["recent"])
        self.added.copy_(state["added"])


class PrioritizedReplay(Replay):
    """Samples in proportion to `error ** alpha` (Schaul et al. 2016).

    Priorities sit in a sum tree of two levels: a draw picks a bucket, then a place within it.
    """

    BUCKET = 64

    def __init__(self, *args: Any, alpha: float, beta: Tensor) -> None:
        super().__init__(*args)
        self.alpha, self.beta = alpha, beta
        buckets = -(-self.capacity // self.BUCKET)
        self.priority = torch.zeros(len(self.rows), buckets * self.BUCKET, device=self.device)
        self.sums = torch.zeros(len(self.rows), buckets, device=self.device)
        self.highest = torch.ones(len(self.rows), 1, device=self.device)

    def add(self, steps: Transition) -> Tensor:
        places = super().add(steps)
        self.priority[:, places] = self.highest
        self._sum_up(places.expand(len(self.rows), -1))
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
        return places, (priority.amin(-1, keepdim=True) / priority) ** self.beta

    def state_dict(self) -> dict[str, Any]:
        tree = {"priority": self.priority, "sums": self.sums, "highest": self.highest}
        return super().state_dict() | tree

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in ("priority", "sums", "highest"):
            getattr(self, name).copy_(state[name])
