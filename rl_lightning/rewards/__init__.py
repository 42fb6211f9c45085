"""Rewards: weighted sums of terms and potentials, written in Python or as text."""

from rl_lightning.rewards.algebra import Reward, Term, env, potential, term
from rl_lightning.rewards.builtin import (
    acrobot_potential,
    car_energy,
    car_potential,
    car_speed,
    pendulum_potential,
    pole_angle,
    pole_potential,
    swing_up,
)
from rl_lightning.rewards.reported import info, success
from rl_lightning.rewards.text import RewardLike, parse, resolve

__all__ = [
    "Reward",
    "RewardLike",
    "Term",
    "acrobot_potential",
    "car_energy",
    "car_potential",
    "car_speed",
    "env",
    "info",
    "parse",
    "pendulum_potential",
    "pole_angle",
    "pole_potential",
    "potential",
    "resolve",
    "success",
    "swing_up",
    "term",
]
