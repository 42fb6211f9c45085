"""All that is known of particular Gymnasium tasks, beyond what Gymnasium says of them."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rl_lightning.envs import classic
from rl_lightning.types import Axis, Transition


class Plane(NamedTuple):
    """A state of two numbers, which an audit can lay a grid over."""

    axes: tuple[Axis, Axis]
    state_of: Callable[[Tensor], Tensor] = torch.clone  # from observations
    turns: bool = False  # is the first number an angle?


class Known(NamedTuple):
    action_names: tuple[str, ...] = ()
    action_word: str = "action"  # what a continuous one is
    physics: classic.Physics | None = None
    threshold: float | None = None  # where Gymnasium gives none
    measures: Mapping[str, Callable[[Transition], Tensor]] = {}  # summed and logged, never paid
    plane: Plane | None = None


def _each_step(t: Transition) -> Tensor:
    return torch.ones_like(t.reward)


_HILL = Plane((Axis("Position", -1.2, 0.6), Axis("Velocity", -0.07, 0.07)))

KNOWN = {
    "Acrobot-v1": Known(("torque -1", "no torque", "torque +1"), physics=classic.Acrobot()),
    "Blackjack-v1": Known(("stick", "hit")),
    "CartPole-v1": Known(
        ("left", "right"), physics=classic.CartPole(), measures={"steps_balanced": _each_step}
    ),
    "CliffWalking-v1": Known(("up", "right", "down", "left")),
    "FrozenLake-v1": Known(("left", "down", "right", "up")),
    "LunarLander-v3": Known(("idle", "left engine", "main engine", "right engine")),
    "MountainCar-v0": Known(
        ("left", "coast", "right"),
        physics=classic.MountainCar(),
        measures={"steps_to_flag": _each_step},
        plane=_HILL,
    ),
    "MountainCarContinuous-v0": Known(physics=classic.MountainCarContinuous(), plane=_HILL),
    "Pendulum-v1": Known(
        action_word="torque",
        physics=classic.Pendulum(),
        threshold=-170.0,
        measures={"steps_upright": lambda t: (t.next_obs[..., 0] > 0.95).to(t.reward.dtype)},
        plane=Plane(
            (Axis("Angle from upright", -math.pi, math.pi), Axis("Angular velocity", -8, 8)),
            lambda obs: torch.stack([obs[..., 1].atan2(obs[..., 0]), obs[..., 2]], -1),
            turns=True,
        ),
    ),
    "Taxi-v4": Known(("down", "up", "right", "left", "pick up", "drop off")),
}


def known(env_id: str) -> Known:
    """Of another version of one of these, only what its actions are called."""
    name = env_id.partition("-")[0]
    versions = (Known(*x[:2]) for other, x in KNOWN.items() if other.startswith(f"{name}-"))
    return KNOWN.get(env_id) or next(versions, Known())
