"""The IterableDatasets. Each item is a block: the minibatches `[U, S, B, ...]` for U updates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from rl_lightning.data.collector import Collector
from rl_lightning.data.replay import PrioritizedReplay, Replay
from rl_lightning.data.scaling import Measured, Units
from rl_lightning.envs.layout import Rows
from rl_lightning.types import Batch, Rollout, UsageError, map_tensors

Prepare = Callable[[Rollout], Any]
"""From rollouts `[S, T, E, ...]` to a NamedTuple of what the loss needs, shaped likewise."""

NAME = "rewards and sampling"
WATCHED = 256  # observations a block


class Blocks(IterableDataset, ABC):
    """Steps stay raw until they leave in a block, so the scaling is free to move."""

    _digest: Callable[..., Any]  # from played rows to the log's statistics and the minibatches

    def __init__(self, collector: Collector, units: Units, block_steps: int) -> None:
        self.collector, self.units = collector, units
        self.block_steps = block_steps  # the fewest env steps in a block
        self.likely_steps = block_steps
        self.epoch_steps = 1
        self.is_trial = False  # if so, even the first block has minibatches
        self.paused = False  # set by the trainer's side, to end an epoch
        self.acting: Callable[[], AbstractContextManager[Any]] = torch.no_grad
        self.digest: Callable[..., Any] = collector.engine.accelerate(
            self._digest, NAME, collector.pay
        )

    @abstractmethod
    def next_block(self) -> Any: ...

    def __len__(self) -> int:
        """At least as many blocks as an epoch has.

        Lightning fetches ahead from a dataset with no length, which would make data stale.
        """
        return -(-self.epoch_steps // self.block_steps)

    def __iter__(self) -> Iterator[Any]:
        while True:
            with self.collector.random, self.acting():
                block = self.next_block()
            yield block
            if self.paused:
                return

    @abstractmethod
    def after_updates(self, metric: Callable[[str], Tensor | None]) -> None:
        """`metric(name)` gives one of the latest block's, `[U, S, ...]`, if the loss has it."""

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
        units: Units,
        replay: Replay,
        steps: int,
        updates: int,
        batch_size: int,
        learning_starts: int,
    ) -> None:
        super().__init__(collector, units, steps)
        self.replay, self.updates, self.batch_size = replay, updates, batch_size
        self.learning_starts = learning_starts
        if not replay.can_be_traced:
            self.digest = self._digest
        if isinstance(replay, PrioritizedReplay):
            self._prioritize = collector.engine.accelerate(replay.prioritize, "prioritising")

    def _digest(self, *with_pay: Tensor) -> tuple[Tensor, Batch, Tensor]:
        rows, paid, statistics = self.collector.score(with_pay)
        self.replay.add(rows, paid, self.collector.pay.gamma())
        raw, places = self.replay.sample(self.updates, self.batch_size)
        if self.replay.hindsight:  # other goals and rewards than were played
            self.units.measure(raw.obs[:1], raw.reward[:1])
        else:
            self.units.measure(self.collector.layout.read(rows, "obs"), paid)
        return statistics, self.units.scaled(raw), places

    def next_block(self) -> Batch:
        rows = self.collector.play(self.block_steps // self.replay.num_envs)
        statistics, batches, self.places = self.digest(*self.collector.with_pay(rows))
        self.collector.episodes.add(statistics)
        if self.collector.steps[0] < self.learning_starts and not self.is_trial:
            return map_tensors(lambda field: field[:0], batches)
        return batches

    def after_updates(self, metric: Callable[[str], Tensor | None]) -> None:
        if isinstance(self.replay, PrioritizedReplay):
            if (errors := metric("priority")) is None:
                raise UsageError("prioritized needs `loss` to return a `priority` metric [B]")
            self._prioritize(self.places, errors)

    def save(self) -> dict[str, Any]:
        return super().save() | {"replay": self.replay.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self.replay.cut(self.collector.load_state_dict(state["collector"]))

    def take_over(self, earlier: Any) -> None:
        self.replay.take_over(earlier.replay)


class Fresh(Blocks):
    """Learns from each step once. `watch`, if given, sees some of them `[S, B, D]` afterwards.

    A gradient must be that of the policy that played, so observations are measured only after
    their updates. The first block, which was played with nothing measured, is measured before.
    """

    def __init__(
        self,
        collector: Collector,
        units: Units,
        block_steps: int,
        prepare: Prepare,
        watch: Callable[[Tensor], Any] | None,
    ) -> None:
        super().__init__(collector, units, block_steps)
        self.prepare, self.watch = prepare, watch
        self.latest: tuple[Rows, Tensor | None] = (), None  # and which of them are real steps
        self.is_first = True
        self.measure: Callable[..., Any] = self._measure

    def _measure(self, *rows: Tensor) -> tuple[()]:
        self.units.obs.measure(self.collector.layout.read(rows, "obs"), self.latest[1])
        return ()

    def _note(self, rows: Rows, valid: Tensor | None) -> None:
        self.latest = rows, valid
        if self.is_first:
            self._measure(*rows)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.is_first = not self.collector.steps.any()

    def _samples(self, rows: Rows, paid: Tensor, valid: Tensor) -> Any:
        """What `prepare` makes of steps `[T, S, E]`, as `[S, T * E, ...]`."""
        t = self.collector.layout.transitions(rows)
        self.units.reward.measure(paid[..., None], valid)
        ends = t.terminated, t.truncated | ~valid
        rollout = self.units.scaled(Rollout(t.obs, t.action, paid, t.next_obs, *ends, valid))
        prepared = self.prepare(map_tensors(lambda field: field.transpose(0, 1), rollout))
        return map_tensors(lambda field: field.flatten(1, 2), prepared)

    def after_updates(self, metric: Callable[[str], Tensor | None]) -> None:
        rows, valid = self.latest
        if not self.is_first:
            self.measure(*rows)
        self.is_first = False
        if self.watch:
            obs = self.collector.layout.read(rows, "obs").transpose(0, 1).flatten(1, 2)
            real = torch.ones_like(obs[..., 0]) if valid is None else valid.transpose(0, 1)
            chosen = real.flatten(1).float().multinomial(WATCHED, replacement=True)
            self.watch(self.units.obs(obs.take_along_dim(chosen[..., None], 1)))


class RolloutDataset(Fresh):
    """Plays a fixed number of steps, and deals them into shuffled minibatches `epochs` times."""

    def __init__(self, *args: Any, epochs: int, minibatches: int) -> None:
        super().__init__(*args)
        self.epochs, self.minibatches = epochs, minibatches
        if isinstance(self.units.obs, Measured):  # whole episodes have too many shapes to compile
            self.measure = self.collector.engine.accelerate(self._measure, "measuring observations")

    def _digest(self, order: Tensor, *with_pay: Tensor) -> tuple[Tensor, Any]:
        rows, paid, statistics = self.collector.score(with_pay)
        samples = self._samples(rows, paid, torch.ones_like(paid, dtype=torch.bool))
        member = torch.arange(paid.shape[1], device=paid.device)[:, None]
        return statistics, map_tensors(lambda field: field[member, order], samples)

    def next_block(self) -> Any:
        seeds, num_envs = self.collector.envs.shape
        self._note(rows := self.collector.play(self.block_steps // num_envs), None)
        order = self._order(seeds, rows[0].device)
        statistics, batches = self.digest(order, *self.collector.with_pay(rows))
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


class EpisodeDataset(Fresh):
    """Plays one whole episode in each env, for one update."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.likely_steps = self.collector.envs.shape[1] * min(self.collector.task.time_limit, 25)

    def _digest(self, valid: Tensor, *with_pay: Tensor) -> tuple[Tensor, Any]:
        rows, paid, statistics = self.collector.score(with_pay, valid)
        return statistics, map_tensors(lambda field: field[None], self._samples(rows, paid, valid))

    def next_block(self) -> Any:
        rows, valid = self.collector.play_episodes()
        self._note(rows, valid)
        length, parts = len(valid), [valid, *self.collector.with_pay(rows)]
        self.likely_steps = length * valid.shape[2]
        if self.collector.engine.compile:  # which is for one shape at a time, so allow few
            padded = min(self.collector.task.time_limit, max(1024, 1 << length.bit_length()))
            parts = [torch.cat([x, x.new_zeros(padded - length, *x.shape[1:])]) for x in parts]
        statistics, batches = self.digest(*parts)
        self.collector.episodes.add(statistics[:length])
        return batches
