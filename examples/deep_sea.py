"""Deep Sea (Osband et al. 2020): random play finds the treasure once in 2**depth dives."""

import gymnasium as gym
import numpy as np


class DeepSea(gym.Env):
    """Each step sinks one row, to the left or, at a small cost, to the right.

    The treasure lies at the far right. Which action goes right differs from cell to cell.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, depth):
        self.depth, self.observation_space = depth, gym.spaces.Discrete((depth + 1) ** 2)
        self.right = np.random.default_rng(0).integers(2, size=(depth, depth))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action):
        goes_right = action == self.right[self.row, self.column]
        self.row, self.column = self.row + 1, max(0, self.column + (1 if goes_right else -1))
        found = self.column == self.depth
        reward = found - 0.01 * goes_right / self.depth
        obs = self.row * (self.depth + 1) + self.column
        return obs, reward, self.row == self.depth, False, {"is_success": found}


def dive(depth=12):
    return gym.wrappers.TimeLimit(DeepSea(depth), depth)
