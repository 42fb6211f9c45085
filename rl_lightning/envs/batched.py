"""The one interface through which many envs are played: `[S, E]`, seeds by envs a seed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.envs.layout import Layout, Rows

Policy = Callable[[Tensor], Tensor]
"""From flat, unscaled observations `[S, E, D]` to a policy's actions `[S, E, ...]`."""


class Envs(ABC):
    """`S x E` envs and the policy that plays them."""

    shape: tuple[int, int]
    layout: Layout

    @abstractmethod
    def rollout(self, steps: int) -> Rows:
        """Play on for `steps` steps, resetting each env as it ends: `[T, S, E]`."""

    @abstractmethod
    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        """Play one whole episode in each env, yielding rows and which of them are real steps.

        Env `e` of every seed is reset with `starts[e]`, if given. Results mean nothing for seeds
        that the mask `members` leaves out.
        """

    def whole_episodes(self, starts: list[int] | None = None) -> tuple[Rows, Tensor]:
        """All that `episodes` yields, joined along time."""
        chunks, valid = zip(*self.episodes(starts))
        return tuple(map(torch.cat, zip(*chunks))), torch.cat(valid)

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        """Restore the envs. Returns a mask `[S, E]` of those that began a new episode instead."""

    def make_way(self) -> None:  # noqa: B027
        """Before an evaluation, which may need the very env that these are playing."""

    def check(self) -> None:  # noqa: B027
        """Now and then: raise what couldn't be raised at its step, and gather `info`'s keys."""

    def close(self) -> None:  # noqa: B027
        pass
