"""The IterableDatasets. Each item is a block: the minibatches `[U, S, B, ...]` for U updates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from rl_lightning.data.collector import Collector
from rl_lightning.data.replay import PrioritizedReplay, Replay
from rl_lightning.types import Batch, Rollout, Transition, map_tensors

Prepare = Callable[[Rollout], Any]
"""From rollouts `[S, T, E, ...]` to a NamedTuple of what the loss needs, shaped likewise."""

NAME = "rewards and sampling"


class Blocks(IterableDataset, ABC):
    wants_priorities = False
    _digest: Callable[..., Any]  # from played rows to the log's statistics and the minibatches

    def __init__(self, collector: Collector, block_steps: int) -> None:
        self.collector = collector
        self.block_steps = block_steps  # the fewest env steps in a block
        self.epoch_steps = 1
        self.paused = False  # set by the trainer's side, to end an epoch
        self.digest = collector.engine.accelerate(self._digest, NAME, collector.pay)

    @abstractmethod
    def next_block(self) -> Any: ...

    def __len__(self) -> int:
        """At least as many blocks as an epoch has.

        Lightning fetches ahead from a dataset with no length, which would make data stale.
        """
        return -(-self.epoch_steps // self.block_steps)

    def __iter__(self) -> Iterator[Any]:
        while True:
            with self.collector.random, torch.no_grad():
                block = self.next_block()
            yield block
            if self.paused:
                return

    def prioritize(self, errors: Tensor) -> None:
        """Receives the last block's errors `[U, S, B]`, if it `wants_priorities`."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Empty: the module saves `save()`. Lightning won't reload this at the end of an epoch."""
        return {}

    def load_state_dict(self, _: dict[str, Any]) -> None:  # noqa: B027
        pass

    def save(self) -> dict[str, Any]:
        return {"collector": self.collector.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.collector.load_state_dict(state["collector"])

    def take_over(self, earlier: Any) -> None:  # noqa: B027
        """Use the large tensors of an earlier fit's dataset, in place of a second copy."""


class ReplayDataset(Blocks):
    """Plays a few steps into a replay buffer, and samples minibatches from it."""

    def __init__(
        self,
        collector: Collector,
        replay: Replay,
        steps: int,
        updates: int,
        batch_size: int,
        learning_starts: int,
    ) -> None:
        super().__init__(collector, steps)
        self.replay, self.updates, self.batch_size = replay, updates, batch_size
        self.learning_starts = learning_starts
        if isinstance(replay, PrioritizedReplay):
            self.wants_priorities = True
            self._prioritize = collector.engine.accelerate(replay.prioritize, "prioritising")

    def _digest(self, rows: Tensor, *paid: Tensor) -> tuple[Tensor, Batch, Tensor]:
        steps, statistics = self.collector.score(rows, *paid)
        self.replay.add(steps)
        return statistics, *self.replay.sample(self.updates, self.batch_size)

    def next_block(self) -> Batch:
        rows = self.collector.play(self.block_steps // self.replay.num_envs)
        statistics, batches, self.places = self.digest(rows, *self.collector.users_pay(rows))
        self.collector.episodes.add(statistics)
        if self.collector.steps[0] < self.learning_starts:
            return map_tensors(lambda field: field[:0], batches)
        return batches

    def prioritize(self, errors: Tensor) -> None:
        self._prioritize(self.places, errors)

    def save(self) -> dict[str, Any]:
        return super().save() | {"replay": self.replay.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self.replay.cut(self.collector.load_state_dict(state["collector"]))

    def take_over(self, earlier: Any) -> None:
        self.replay.rows = earlier.replay.rows.to(self.replay.device)


def _samples(steps: Transition, valid: Tensor, prepare: Prepare) -> Any:
    """What `prepare` makes of steps `[T, S, E, ...]`, as `[S, T * E, ...]`."""
    rollout = map_tensors(lambda field: field.transpose(0, 1), Rollout(*steps, valid))
    return map_tensors(lambda field: field.flatten(1, 2), prepare(rollout))


class RolloutDataset(Blocks):
    """Plays a fixed number of steps, and deals them into shuffled minibatches `epochs` times."""

    def __init__(
        self, collector: Collector, prepare: Prepare, steps: int, epochs: int, minibatches: int
    ) -> None:
        super().__init__(collector, steps)
        self.prepare, self.epochs, self.minibatches = prepare, epochs, minibatches

    def _digest(self, rows: Tensor, order: Tensor, *paid: Tensor) -> tuple[Tensor, Any]:
        steps, statistics = self.collector.score(rows, *paid)
        samples = _samples(steps, torch.ones_like(steps.terminated), self.prepare)
        member = torch.arange(rows.shape[1], device=rows.device)[:, None]
        return statistics, map_tensors(lambda field: field[member, order], samples)

    def next_block(self) -> Any:
        rows = self.collector.play(self.block_steps // self.collector.envs.shape[1])
        order = self._order(rows.shape[1], rows.device)
        statistics, batches = self.digest(rows, order, *self.collector.users_pay(rows))
        self.collector.episodes.add(statistics)
        return batches

    def _order(self, seeds: int, device: torch.device) -> Tensor:
        """Which samples make each minibatch: `[U, S, B]`."""
        if device.type == "cpu":  # where shuffling is several times quicker than sorting
            order = torch.stack(
                [torch.randperm(self.block_steps) for _ in range(self.epochs * seeds)]
            )
        else:
            order = torch.rand(self.epochs * seeds, self.block_steps, device=device).argsort()
        return order.view(self.epochs, seeds, self.minibatches, -1).transpose(1, 2).flatten(0, 1)


class EpisodeDataset(Blocks):
    """Plays one whole episode in each env, for one update."""

    def __init__(self, collector: Collector, prepare: Prepare) -> None:
        super().__init__(collector, 1)
        self.prepare = prepare

    def _digest(self, rows: Tensor, valid: Tensor, *paid: Tensor) -> tuple[Tensor, Any]:
        steps, statistics = self.collector.score(rows, *paid, valid=valid)
        steps = steps._replace(truncated=steps.truncated | ~valid)
        samples = _samples(steps, valid, self.prepare)
        return statistics, map_tensors(lambda field: field[None], samples)

    def next_block(self) -> Any:
        rows, valid = self.collector.play_episodes()
        length, parts = len(rows), [rows, valid, *self.collector.users_pay(rows)]
        if self.collector.engine.compile:  # which is for one shape at a time, so allow few
            padded = min(self.collector.task.time_limit, max(1024, 1 << length.bit_length()))
            parts = [torch.cat([x, x.new_zeros(padded - length, *x.shape[1:])]) for x in parts]
        statistics, batches = self.digest(*parts)
        self.collector.episodes.add(statistics[:length])
        return batches
