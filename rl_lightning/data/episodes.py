"""The record of finished training episodes, built from per-step statistics."""

from collections.abc import Callable, Sequence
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
        has_success: Callable[[], bool] = bool,
    ) -> None:
        self.has_success = has_success  # which an env may show only as an episode ends
        self.first_seed, self.check_finite = first_seed, check_finite
        self.sums = ["length", "return", "shaped_return", *extras, "success"]
        self.all_columns = ["seed", "episode", "env_steps", *self.sums]
        self.pending: list[Tensor] = []
        self.counted = 0  # how many of `pending` are in `finished` already
        self.finished = np.zeros(shape[0], np.int64)
        self.rows = np.zeros((0, len(self.all_columns)))
        self.size = 0  # how many of `rows` are in use
        self.listed = np.zeros(shape[0], np.int64)
        self.steps = torch.zeros(shape[0], dtype=torch.float64, device=device)
        self.so_far = torch.zeros(*shape, len(self.sums), dtype=torch.float64, device=device)

    @property
    def columns(self) -> list[str]:
        return self.all_columns if self.has_success() else self.all_columns[:-1]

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
        env_steps = self.steps + statistics[..., LENGTH].sum(-1).double().cumsum(0)  # [T, S]
        if self.check_finite and not statistics.sum(dtype=torch.float64).isfinite():
            raise self._non_finite(statistics, env_steps)
        self.pending, self.counted, self.steps = [], 0, env_steps[-1].clone()
        done = statistics[..., DONE].long()
        # Each episode gets a row of its own, so that no reward, however large, touches another's.
        # Steps are added in order, so its sums don't depend on where blocks or runs were cut.
        ended = done.cumsum(0)
        sizes = ended[-1] + 1
        last = sizes.flatten().cumsum(0).view_as(sizes) - 1  # each env's unfinished episode
        first = last - ended[-1]
        row = first + ended - done
        sums = self.so_far.new_zeros(int(last[-1, -1]) + 1, len(self.sums))
        sums[first] = self.so_far
        values = statistics[..., LENGTH:].flatten(0, 2).double()
        sums.scatter_add_(0, row.view(-1, 1).expand_as(values), values)
        self.so_far = sums[last]
        time, member, env = done.nonzero().unbind(1)
        if len(time):
            found = [member, time, env_steps[time, member], sums[row[time, member, env]]]
            self._append(torch.column_stack(found).numpy(force=True))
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
            self.rows = np.resize(self.rows, (2 * (self.size + len(rows)), self.rows.shape[1]))
        self.rows[self.size : self.size + len(rows)] = rows
        self.size += len(rows)

    def _non_finite(self, statistics: Tensor, env_steps: Tensor) -> NonFiniteError:
        bad = ~statistics.isfinite()
        time, member, env, column = bad.nonzero()[0].tolist()
        source = {OBSERVED: "the env's observation", RETURN: "the env's reward"}.get(column)
        if source is None:
            terms = [name for name, b in zip(self.sums, bad[time, member, env, LENGTH:]) if b]
            kind, _, name = terms[-1].partition("/")
            source = (
                f"info[{name!r}]"
                if kind.startswith("info")
                else f"the reward term {name or kind!r}"
            )
        return NonFiniteError(
            f"{source} is not finite at step {int(env_steps[time, member])} "
            f"of seed {self.first_seed + member}"
        )

    def abandon(self, envs: Tensor) -> None:
        """Forget the unfinished episodes of these envs `[S, E]`."""
        self.so_far[envs] = 0

    def state_dict(self) -> dict[str, Any]:
        self.drain()
        rows = torch.from_numpy(self.rows[: self.size].copy())
        return {"rows": rows, "steps": self.steps, "so_far": self.so_far}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.size = state["rows"].numpy(force=True), len(state["rows"])
        members = self.rows[:, 0].astype(np.int64) - self.first_seed
        self.listed = np.bincount(members, minlength=len(self.listed))
        self.finished = self.listed.copy()
        self.steps.copy_(state["steps"])
        self.so_far.copy_(state["so_far"])
