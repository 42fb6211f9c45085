"""Many envs' worth of play on an env of which there is one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.backlog import Backlog
from rl_lightning.envs.layout import Rows


class TakingTurns(GymnasiumEnvs):
    """When anyone else wants the env, the episode under way is played out into a backlog."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert self.task.sole
        self.sole, self.backlog = self.task.sole, Backlog(self.layout, len(self.everyone))
        self.current: int | None = None  # whose episode is under way
        self.started = True  # each begins when its turn comes
        row, self.columns = self._blank(1)
        self.step_row = [x.numpy()[0] for x in row]

    def _begin(self, number: int, seed: int | None = None) -> None:
        self.sole.vacate()
        self._reset([number], None if seed is None else [seed])
        self.current, self.sole.finish = number, self.make_way

    def _advance(self, steps: float) -> None:
        """Until the current episode ends, or its backlog has so many steps."""
        act, number = self._bound_act(), self.current
        while number is not None and self.backlog.counts[number] < steps:
            for part in self.step_row:
                part[number] = 0
            has_ended = self._step(act, [number], self.columns, 0)
            self.backlog.add(self.step_row, number)
            if has_ended:
                number = self.current = self.sole.finish = None

    @torch.no_grad()
    def make_way(self) -> None:
        if self.current is not None:
            self._advance(np.inf)

    def rollout(self, steps: int) -> Rows:
        first = self.current or 0
        for number in self.everyone[first:] + self.everyone[:first]:
            while self.backlog.counts[number] < steps:
                if self.current != number:
                    self._begin(number)
                self._advance(steps)
        return tuple(map(self._by_seed, self.backlog.take(steps)))

    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        width = self.shape[1]
        for number in self.everyone:
            if members is None or members[number // width]:
                self._begin(number, starts[number % width] if starts else None)
                self.make_way()
        valid = torch.from_numpy(
            np.arange(self.backlog.counts.max())[:, None] < self.backlog.counts
        )
        yield tuple(map(self._by_seed, self.backlog.take(len(valid)))), self._by_seed(valid)

    def state_dict(self) -> dict[str, Any]:
        own = {"backlog": self.backlog.state_dict(), "current": self.current}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self.backlog.load_state_dict(state["backlog"])
        self.seeds, lost = list(state["seeds"]), np.zeros(len(self.everyone), bool)
        if (number := state["current"]) is not None:
            self.sole.vacate()
            lost[number] = not self._restore(number, state)
            if not lost[number]:
                self.current, self.sole.finish = number, self.make_way
        return self._told_of(lost)

    def close(self) -> None:
        if self.current is not None:
            self.sole.finish = None
        super().close()
