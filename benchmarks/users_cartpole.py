"""CartPole as a user would write it: for one env, with no thought of batches or devices."""

import gymnasium as gym
import torch

from rl_lightning.envs import TensorEnv


class CartPole(TensorEnv):
    observation_space = gym.make("CartPole-v1").observation_space
    action_space, max_episode_steps = gym.spaces.Discrete(2), 500

    def reset(self):
        return 0.1 * torch.rand(4) - 0.05

    def step(self, state, action):
        x, speed, angle, spin = state
        push = (20 * action - 10 + 0.05 * spin**2 * angle.sin()) / 1.1
        turn = (9.8 * angle.sin() - angle.cos() * push) / (2 / 3 - angle.cos() ** 2 / 22)
        state = state + 0.02 * torch.stack([speed, push - turn * angle.cos() / 22, spin, turn])
        return state, 1.0, (state[0].abs() > 2.4) | (state[2].abs() > 0.20944)
