"""Rewards for the classic control tasks.

`pole_angle`, `car_energy` and `swing_up` are the formulas of "Reward Engineering for Classic
Control Problems on OpenAI Gym", as published. Each potential is a rough guess at its task's value
function, so `env + potential` needs no further weight.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rl_lightning.rewards.algebra import Reward, Term, env, potential, term
from rl_lightning.rewards.reported import Reported, success
from rl_lightning.types import Transition


def _for(task: str, obs_size: int) -> Callable[[Reward], Reward]:
    return lambda reward: reward.relabel(task=(task, obs_size))


@_for("CartPole", 4)
@term
def pole_angle(t: Transition) -> Tensor:
    """Pays for moving the pole towards the vertical."""
    return -100 * (t.next_obs[..., 2].abs() - t.obs[..., 2].abs())


@_for("CartPole", 4)
@potential
def pole_potential(obs: Tensor) -> Tensor:
    """Highest when the pole is upright and the cart central, and both will stay so."""
    x, speed, angle, spin = obs.unbind(-1)
    return 20 - 50 * (angle + 0.3 * spin + 0.03 * x + 0.06 * speed).abs()


def _car_energy(obs: Tensor) -> Tensor:
    # The height term is three times the physical one, as published.
    return 0.0025 * torch.sin(3 * obs[..., 0]) + 0.5 * obs[..., 1] ** 2


@_for("MountainCar", 2)
@term
def car_energy(t: Transition) -> Tensor:
    """Pays for gaining mechanical energy."""
    return 100 * (_car_energy(t.next_obs) - _car_energy(t.obs))


@_for("MountainCar", 2)
@term
def car_speed(t: Transition) -> Tensor:
    """Pays for speed. Alone, a cautionary tale: the best policy for it never reaches the flag."""
    return 100 * t.next_obs[..., 1].abs()


@_for("MountainCar", 2)
@potential
def car_potential(obs: Tensor) -> Tensor:
    """Rises with the car's physical energy, from -60 at rest to 0 with enough for the flag."""
    energy = 0.0025 / 3 * (1 + torch.sin(3 * obs[..., 0])) + 0.5 * obs[..., 1] ** 2
    return 60 * ((energy / (2 * 0.0025 / 3) + 1e-6).sqrt() - 1)


def _energy_gap(obs: Tensor) -> Tensor:
    """How far the pendulum's energy is from that of standing still at the top."""
    return (5 - (5 * obs[..., 0] + 0.5 * 0.3333 * obs[..., 2] ** 2)).abs()


@_for("Pendulum", 3)
@term
def swing_up(t: Transition) -> Tensor:
    """Pays for standing upright, and for nearing the energy that it takes to get there."""
    upright = 25 * torch.exp(-((t.next_obs[..., 0] - 1) ** 2) / 0.001)
    return upright - 100 * _energy_gap(t.next_obs) + 100 * _energy_gap(t.obs)


@_for("Pendulum", 3)
@potential
def pendulum_potential(obs: Tensor) -> Tensor:
    """Zero when upright and still; lower with the wrong energy, and further from the top."""
    return -10 * _energy_gap(obs) - 10 * (1 - obs[..., 0])


@_for("Acrobot", 6)
@potential
def acrobot_potential(obs: Tensor) -> Tensor:
    """Rises with the links' energy, from -60 at rest to 0 with enough to lift the tip."""
    cos1, sin1, cos2, sin2, spin1, spin2 = obs.unbind(-1)
    kinetic = (1.75 + cos2 / 2) * spin1**2 + (1.25 + cos2 / 2) * spin1 * spin2 + 0.625 * spin2**2
    height = 14.7 * (1 - cos1) + 4.9 * (1 - cos1 * cos2 + sin1 * sin2)
    return 60 * (((kinetic + height) / 35).clamp(1e-6, 1).sqrt() - 1)


BUILT_IN = {
    str(reward): reward
    for reward in (
        env,
        success,
        pole_angle,
        pole_potential,
        car_energy,
        car_speed,
        car_potential,
        swing_up,
        pendulum_potential,
        acrobot_potential,
    )
}


def is_blind(part: Term) -> bool:
    """Is it known to read neither observations nor actions?"""
    return part in env.weights or isinstance(part.function, Reported)


def is_built_in(reward: Reward) -> bool:
    """Is it made of these terms and of `info`'s alone?"""
    known = {part for own in BUILT_IN.values() for part in own.weights}
    return all(part in known or isinstance(part.function, Reported) for part in reward.weights)
