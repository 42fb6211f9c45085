"""Gymnasium's classic control tasks as tensor envs.

A state is what Gymnasium keeps in `env.unwrapped.state`; actions are in the env's own units.
"""

import functools
import math

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rl_lightning.envs.base import TensorEnv


class Physics(TensorEnv):
    """One that mirrors a registered env, and takes its spaces and time limit from there."""

    id: str
    entry_point: str  # of the Gymnasium class that this one mirrors
    start_low: tuple[float, ...]  # episodes start uniformly between these two states
    start_high: tuple[float, ...]
    takes_batches = True

    def __init__(self) -> None:
        with gym.make(self.id) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps = gym.spec(self.id).max_episode_steps
        self.low = torch.tensor(self.start_low)
        self.span = torch.tensor(self.start_high) - self.low

    def reset(self, *lead: int) -> Tensor:
        return self.low + self.span * torch.rand(*lead, len(self.start_low))

    def start(self, seed: int) -> Tensor:
        """The state in which Gymnasium's `reset(seed=seed)` starts."""
        return _uniform(self.start_low, self.start_high, seed).clone()


@functools.lru_cache(maxsize=4096)
def _uniform(low: tuple[float, ...], high: tuple[float, ...], seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).uniform(low, high)).float()


def wrap(angle: Tensor) -> Tensor:
    """The same angle, in `[-pi, pi)`."""
    return angle - 2 * math.pi * torch.floor(angle / (2 * math.pi) + 0.5)


class CartPole(Physics):
    id = "CartPole-v1"
    entry_point = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    start_low, start_high = (-0.05,) * 4, (0.05,) * 4

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, speed, angle, spin = state.unbind(-1)
        mass, pole_mass, half_length, dt = 1.1, 0.1, 0.5, 0.02
        lever = pole_mass * half_length / mass
        cos, sin = angle.cos(), angle.sin()
        push = torch.where(action == 1, 10 / mass, -10 / mass) + lever * spin * spin * sin
        spin_rate = (9.8 * sin - cos * push) / (4 / 3 * half_length - lever * cos * cos)
        rates = torch.stack([speed, push - lever * spin_rate * cos, spin, spin_rate], -1)
        state = state + dt * rates
        fallen = (state[..., 0].abs() > 2.4) | (state[..., 2].abs() > math.radians(12))
        return state, torch.ones_like(x), fallen


class MountainCar(Physics):
    id = "MountainCar-v0"
    entry_point = "gymnasium.envs.classic_control.mountain_car:MountainCarEnv"
    start_low, start_high = (-0.6, 0.0), (-0.4, 0.0)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, arrived = self.drive(state, 0.001 * (action - 1), flag=0.5)
        return state, torch.full_like(state[..., 0], -1), arrived

    @staticmethod
    def drive(state: Tensor, push: Tensor, flag: float) -> tuple[Tensor, Tensor]:
        x, speed = state.unbind(-1)
        speed = (speed + push - 0.0025 * torch.cos(3 * x)).clamp(-0.07, 0.07)
        x = (x + speed).clamp(-1.2, 0.6)
        speed = torch.where((x <= -1.2) & (speed < 0), 0.0, speed)
        return torch.stack([x, speed], -1), (x >= flag) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    id = "MountainCarContinuous-v0"
    entry_point = "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv"

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        force = action[..., 0]
        state, arrived = self.drive(state, 0.0015 * force.clamp(-1, 1), flag=0.45)
        return state, 100.0 * arrived - 0.1 * force * force, arrived


class Pendulum(Physics):
    id = "Pendulum-v1"
    entry_point = "gymnasium.envs.classic_control.pendulum:PendulumEnv"
    start_low, start_high = (-math.pi, -1.0), (math.pi, 1.0)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angle, spin = wrap(state[..., 0]), state[..., 1]
        torque, dt = action[..., 0].clamp(-2, 2), 0.05
        cost = angle * angle + 0.1 * spin * spin + 0.001 * torque * torque
        spin = (spin + dt * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
        state = torch.stack([angle + dt * spin, spin], -1)
        return state, -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(-1)
        return torch.stack([angle.cos(), angle.sin(), spin], -1)


class Acrobot(Physics):
    id = "Acrobot-v1"
    entry_point = "gymnasium.envs.classic_control.acrobot:AcrobotEnv"
    start_low, start_high = (-0.1,) * 4, (0.1,) * 4

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque, dt = action - 1, 0.2
        k1 = self._rates(state, torque)  # one step of fourth-order Runge-Kutta
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        upper, lower, spin1, spin2 = (state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)).unbind(-1)
        spins = spin1.clamp(-4 * math.pi, 4 * math.pi), spin2.clamp(-9 * math.pi, 9 * math.pi)
        raised = -upper.cos() - torch.cos(upper + lower) > 1
        state = torch.stack([wrap(upper), wrap(lower), *spins], -1)
        return state, raised.to(state.dtype) - 1, raised

    @staticmethod
    def _rates(state: Tensor, torque: Tensor) -> Tensor:
        """Sutton and Barto's equations of motion, for links of unit mass, length and inertia."""
        upper, lower, spin1, spin2 = state.unbind(-1)
        cos, sin = lower.cos(), lower.sin()
        d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
        phi2 = 4.9 * torch.sin(upper + lower)
        phi1 = phi2 + 14.7 * upper.sin() - sin * spin2 * (0.5 * spin2 + spin1)
        ratio = d2 / d1
        rate2 = (torque + ratio * phi1 - 0.5 * spin1 * spin1 * sin - phi2) / (1.25 - d2 * ratio)
        return torch.stack([spin1, spin2, -(d2 * rate2 + phi1) / d1, rate2], -1)

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, spin1, spin2 = state.unbind(-1)
        return torch.stack([upper.cos(), upper.sin(), lower.cos(), lower.sin(), spin1, spin2], -1)
