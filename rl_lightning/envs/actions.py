"""Maps from the actions that a policy chooses to those that an env takes.

A policy chooses an index from 0 (`[B]`), several indices (`[B, K]`), or numbers that span
`[-1, 1]` (`[B, K]`). Whatever it chooses, the mapped action lies inside the env's space.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_lightning.envs import masks
from rl_lightning.envs.known import Known
from rl_lightning.envs.layout import Column
from rl_lightning.envs.spaces import UNBOUNDED
from rl_lightning.functional import take
from rl_lightning.types import UsageError

MAX_CHOICES = 10_000
STUDY_BINS = 5  # for each dimension of a Box, where a study or an audit must cut it


class Actions(nn.Module):
    """Calling it turns a policy's actions into tensors in the env's own units and shape."""

    def __init__(self, space: Any, choices: tuple[int, ...], shape: tuple[int, ...]) -> None:
        super().__init__()
        self.space = space
        self.choices = choices  # how many options each index has; empty if continuous
        self.shape = shape  # of one action, as a policy gives it
        self.size = math.prod(shape)
        self.mask_size = 0  # how many of an observation's last numbers are its action mask

    @property
    def continuous(self) -> bool:
        return not self.choices

    def keep(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    @property
    def column(self) -> Column:
        return Column(self.shape, torch.float32 if self.continuous else torch.long)

    def at(self, places: Tensor) -> Tensor:
        """The policy's actions that lie at these `places` `[..., size]`, each from 0 up to 1."""
        values = 2 * places - 1 if self.continuous else places * torch.tensor(self.choices)
        return values.view(places.shape[:-1] + self.shape).to(self.column.dtype)

    def allowed(self, obs: Tensor) -> Tensor:
        """For each option of each index, whether a masked observation allows it."""
        return obs[..., -self.mask_size :] > 0

    def allows_any(self, obs: Tensor) -> Tensor:
        parts = self.allowed(obs).split(self.choices, -1)
        return torch.stack([part.any(-1) for part in parts]).all(0)

    def made_legal(self, action: Tensor, obs: Tensor, at_random: bool) -> Tensor:
        """A masked index gives way to an allowed one: any of them alike, or else the first."""
        indices, legal = action.unbind(-1) if self.shape else [action], []
        for index, allowed in zip(indices, self.allowed(obs).split(self.choices, -1)):
            weight = allowed.float()
            other = (weight * (1 + torch.rand_like(weight)) if at_random else weight).argmax(-1)
            legal.append(torch.where(take(allowed, index.long()), index.long(), other))
        return torch.stack(legal, -1) if self.shape else legal[0]

    def converter(self) -> Callable[[Any], Any]:
        """A function from one mapped action, as an array, to what `env.step` takes."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            return int
        if isinstance(space, spaces.Box) and space.dtype != np.float32:
            # A bound may have no exact float32.
            return lambda action: np.array(np.clip(action, space.low, space.high), space.dtype)
        return lambda action: np.array(action, space.dtype)


class Indices(Actions):
    """Discrete, MultiDiscrete and MultiBinary spaces."""

    start: Tensor

    def __init__(self, space: Any) -> None:
        choices = tuple(masks.choices(space))
        super().__init__(space, choices, (len(choices),) if space.shape else ())
        self.keep(start=np.array(getattr(space, "start", 0), np.int64))
        self.is_plain = not self.shape and not self.start

    def forward(self, action: Tensor) -> Tensor:
        if self.is_plain:
            return action.long()
        if len(self.space.shape) > 1:
            action = action.unflatten(-1, self.space.shape)
        return action + self.start


class Numbers(Actions):
    """Box spaces. `[-1, 1]` spans a bounded dimension; an unbounded one passes through."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, (), (math.prod(space.shape),))
        low, high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
        known = (low > -UNBOUNDED) & (high < UNBOUNDED)
        self.bounded = bool(known.all())
        self.whole = not np.issubdtype(space.dtype, np.floating)
        bottom, top = np.where(known, low, -1), np.where(known, high, 1)
        arrays = {"centre": (top + bottom) / 2, "radius": (top - bottom) / 2}
        arrays |= {"low": low, "high": high}
        self.keep(**{name: torch.tensor(array).float() for name, array in arrays.items()})

    def forward(self, action: Tensor) -> Tensor:
        values = (self.centre + self.radius * action).nan_to_num().clamp(self.low, self.high)
        values = values.round() if self.whole else values
        return values.reshape(action.shape[:-1] + self.space.shape)


class Table(Actions):
    """Every combination of another map's options, as one index."""

    table: Tensor
    flags: Tensor  # for each combination, where its options lie in a mask

    def __init__(self, inner: Actions, bins: int) -> None:
        counts = inner.choices or (bins,) * inner.size
        if math.prod(counts) > MAX_CHOICES:
            raise UsageError(
                f"{inner.space} makes more than {MAX_CHOICES:,} combined actions, too many for "
                "one Q-value each; use PPO or SAC, or fewer action_bins"
            )
        super().__init__(inner.space, (math.prod(counts),), ())
        options = torch.tensor(list(itertools.product(*map(range, counts))))
        self.keep(table=inner(options * 2 / (bins - 1) - 1 if inner.continuous else options))
        self.keep(flags=options + torch.tensor([0, *counts[:-1]]).cumsum(0))

    def allowed(self, obs: Tensor) -> Tensor:
        return super().allowed(obs)[..., self.flags].all(-1)

    def forward(self, action: Tensor) -> Tensor:
        return self.table[action]


def native(space: spaces.Space) -> Actions:
    """The space as it is: indices or numbers."""
    if isinstance(space, spaces.Box):
        return Numbers(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Indices(space)
    raise UsageError(
        f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}; "
        "wrap the env in gymnasium.wrappers.TransformAction"
    )


def bounded(space: spaces.Space) -> Actions:
    """Numbers within bounds, for algorithms that squash their actions."""
    actions = native(space)
    if not isinstance(actions, Numbers):
        raise UsageError(f"this algorithm needs Box actions, not {space}; use DQN or PPO")
    if not actions.bounded:
        raise UsageError(
            f"this algorithm needs bounded actions, not {space}; use PPO, or bound them "
            "with gymnasium.wrappers.TransformAction"
        )
    return actions


def enumerated(space: spaces.Space, bins: int | None) -> Actions:
    """One index. Each dimension of a Box is cut into `bins` values, end points included."""
    if isinstance(space, spaces.Box):
        if bins is None:
            raise UsageError(
                f"this algorithm needs discrete actions, not {space}; set action_bins "
                "(such as --action_bins 5), or use SAC, TD3 or PPO"
            )
        return Table(bounded(space), bins)
    if bins is not None:
        raise UsageError(f"action_bins is for Box actions, and these are {space}; leave it unset")
    return native(space) if isinstance(space, spaces.Discrete) else Table(native(space), 0)


def names(actions: Actions, known: Known) -> list[str]:
    """A label for each option of each index, or for each continuous dimension."""
    if isinstance(actions, Table):
        rows = actions.table.reshape(len(actions.table), -1).tolist()
        return [f"{known.action_word} {', '.join(f'{value:g}' for value in row)}" for row in rows]
    if actions.continuous:
        return [f"action[{i}]" for i in range(actions.size)]
    starts = np.broadcast_to(getattr(actions.space, "start", 0), actions.space.shape).ravel()
    numbered = [
        f"action[{i}] = {start + option}" if actions.shape else f"action {start + option}"
        for i, (count, start) in enumerate(zip(actions.choices, starts))
        for option in range(count)
    ]
    return list(known.action_names) if len(known.action_names) == len(numbered) else numbered
