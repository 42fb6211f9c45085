"""The record of finished training episodes, built from per-step statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.types import NonFiniteError

DONE, OBSERVED, LENGTH, RETURN, SHAPED = range(5)
"""The first columns of a step's statistics. From `LENGTH` on, they are summed over an episode."""


class EpisodeLog:
    """Statistics wait on their device until someone asks, so collecting never waits for a GPU."""

    def __init__(
        self,
        shape: tuple[int, int],
        first_seed: int,
        extras: Sequence[str],
        check_finite: bool,
        device: torch.device,
    ) -> None:
        self.first_seed, self.check_finite = first_seed, check_finite
        self.sums = ["length", "return", "shaped_return", *extras]
        self.columns = ["seed", "episode", "env_steps", *self.sums]
        self.pending: list[Tensor] = []
        self.counted = 0  # how many of `pending` are in `finished` already
        self.finished = np.zeros(shape[0], np.int64)
        self.rows = np.zeros((0, len(self.columns)))
        self.size = 0  # how many of `rows` are in use
        self.listed = np.zeros(shape[0], np.int64)
        # Sums since the run began, now and as they stood when each env's episode began. Their
        # difference doesn't depend on where blocks were cut, so a resumed run's is the same.
        self.total = torch.zeros(*shape, len(self.sums), dtype=torch.float64, device=device)
        self.at_start = self.total.clone()

    def add(self, statistics: Tensor) -> None:
        """Take in a block's `[T, S, E, C]`."""
        self.pending.append(statistics)

    def counts(self) -> np.ndarray:
        """How many episodes each seed has finished."""
        for statistics in self.pending[self.counted :]:
            self.finished += statistics[..., DONE].sum((0, 2)).long().numpy(force=True)
        self.counted = len(self.pending)
        return self.finished

    def table(self, since: int = 0) -> dict[str, np.ndarray]:
        """The finished episodes of all seeds, in the order in which they ended, by column."""
        self.drain()
        return dict(zip(self.columns, self.rows[since : self.size].T))

    def drain(self) -> None:
        """Turn the waiting statistics into episodes. Raises if any is not finite."""
        if not self.pending:
            return
        statistics = torch.cat(self.pending)
        running = torch.cat([self.total[None], statistics[..., LENGTH:]]).cumsum(0)[1:]
        env_steps = running[..., 0].sum(-1)  # [T, S]
        if self.check_finite and not statistics.sum(dtype=torch.float64).isfinite():
            raise self._non_finite(statistics, env_steps)
        self.pending, self.counted, self.total = [], 0, running[-1].clone()
        member, env, time = statistics[..., DONE].permute(1, 2, 0).nonzero().unbind(1)
        if len(time):
            ends = running[time, member, env]  # ordered by env, then by time
            which = member * running.shape[2] + env
            is_first = which.diff(prepend=which[:1] - 1) != 0
            begins = torch.where(is_first[:, None], self.at_start[member, env], ends.roll(1, 0))
            is_last = is_first.roll(-1)
            self.at_start[member[is_last], env[is_last]] = ends[is_last]
            found = torch.column_stack([member, time, env_steps[time, member], ends - begins])
            self._append(found[time.argsort(stable=True)].numpy(force=True))
        self.finished = self.listed.copy()

    def _append(self, rows: np.ndarray) -> None:
        member = rows[:, 0].astype(np.int64)
        counts = np.bincount(member, minlength=len(self.listed))
        order = np.argsort(member, kind="stable")
        offset = self.listed - (counts.cumsum() - counts)
        rows[order, 1] = np.arange(1, len(rows) + 1) + offset[member[order]]
        rows[:, 0] += self.first_seed
        self.listed += counts
        if self.size + len(rows) > len(self.rows):
            self.rows = np.resize(self.rows, (2 * (self.size + len(rows)), len(self.columns)))
        self.rows[self.size : self.size + len(rows)] = rows
        self.size += len(rows)

    def _non_finite(self, statistics: Tensor, env_steps: Tensor) -> NonFiniteError:
        bad = ~statistics.isfinite()
        time, member, env, column = bad.nonzero()[0].tolist()
        source = {OBSERVED: "the env's observation", RETURN: "the env's reward"}.get(column)
        if source is None:
            terms = [name for name, b in zip(self.sums, bad[time, member, env, LENGTH:]) if b]
            source = f"the reward term {terms[-1].removeprefix('reward/')!r}"
        return NonFiniteError(
            f"{source} is not finite at step {int(env_steps[time, member])} "
            f"of seed {self.first_seed + member}"
        )

    def abandon(self, envs: Tensor) -> None:
        """Forget the unfinished episodes of these envs `[S, E]`."""
        self.at_start[envs] = self.total[envs]

    def state_dict(self) -> dict[str, Any]:
        self.drain()
        rows = torch.from_numpy(self.rows[: self.size].copy())
        return {"rows": rows, "total": self.total, "at_start": self.at_start}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.size = state["rows"].numpy(force=True), len(state["rows"])
        members = self.rows[:, 0].astype(np.int64) - self.first_seed
        self.listed = np.bincount(members, minlength=len(self.listed))
        self.finished = self.listed.copy()
        self.total.copy_(state["total"])
        self.at_start.copy_(state["at_start"])
