"""The one interface through which many envs are played: `[S, E]`, seeds by envs a seed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.envs.actions import Actions
from rl_lightning.types import Transition

Policy = Callable[[Tensor], Tensor]
"""From flat, unscaled observations `[S, E, D]` to a policy's actions `[S, E, ...]`."""

REWARD, TERMINATED, TRUNCATED = -3, -2, -1
"""Steps travel as rows of floats: observation, action, next observation, then these columns."""


def pack(t: Transition) -> Tensor:
    action = t.action.reshape(*t.reward.shape, -1).to(t.obs.dtype)
    scalars = [x.unsqueeze(-1).to(t.obs.dtype) for x in (t.reward, t.terminated, t.truncated)]
    return torch.cat([t.obs, action, t.next_obs, *scalars], -1)


def unpack(rows: Tensor, actions: Actions) -> Transition:
    size = (rows.shape[-1] - actions.size - 3) // 2
    obs, action, next_obs, scalars = rows.split([size, actions.size, size, 3], -1)
    reward, terminated, truncated = scalars.unbind(-1)
    return Transition(
        obs, actions.from_floats(action), reward, next_obs, terminated.bool(), truncated.bool()
    )


def ended(rows: Tensor) -> Tensor:
    """Which of these steps end their episode."""
    return rows[..., TERMINATED:].any(-1)


class Envs(ABC):
    """`S x E` envs and the policy that plays them."""

    shape: tuple[int, int]

    @abstractmethod
    def rollout(self, steps: int) -> Tensor:
        """Play on for `steps` steps, resetting each env as it ends: rows `[T, S, E, W]`."""

    @abstractmethod
    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Play one whole episode in each env, yielding rows and which of them are real steps.

        Env `e` of every seed is reset with `starts[e]`, if given. Results mean nothing for seeds
        that the mask `members` leaves out.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        """Restore the envs. Returns a mask `[S, E]` of those that began a new episode instead."""

    def close(self) -> None:  # noqa: B027
        pass
