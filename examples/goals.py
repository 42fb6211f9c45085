"""Two tasks with goals, which random play all but never reaches.

rl-lightning train dqn examples/goals.py:bits --hindsight true --true_reward success
rl-lightning train sac examples/goals.py:reach --hindsight true --true_reward success
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

KEYS = ("observation", "achieved_goal", "desired_goal")


class Bits(gym.Env):
    """Flip one bit a step until they all match the goal (Andrychowicz et al. 2017)."""

    def __init__(self, count):
        self.observation_space = Dict(dict.fromkeys(KEYS, MultiBinary(count)))
        self.action_space = Discrete(count)

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(0, 2, (2, self.action_space.n), np.int8)
        return self.observe(), {}

    def step(self, action):
        self.bits = self.bits ^ (np.arange(len(self.bits)) == action)
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.observe(), reward, reward == 0, False, {"is_success": reward == 0}

    def observe(self):
        return dict(zip(KEYS, (self.bits, self.bits, self.goal)))


class Reach(gym.Env):
    """Move a tool to within 15 mm of a point in a 400 mm cube, and keep it there."""

    observation_space = Dict(dict.fromkeys(KEYS, Box(0, 400, (3,), np.float64)))
    action_space = Box(-30, 30, (3,))

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) > 15).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tool, self.goal = self.np_random.uniform(0, 400, (2, 3))
        return self.observe(), {}

    def step(self, action):
        self.tool = np.clip(self.tool + action, 0, 400)
        reward = self.compute_reward(self.tool, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        return dict(zip(KEYS, (self.tool, self.tool, self.goal)))


def bits(count=15):
    return gym.wrappers.TimeLimit(Bits(count), count)


def reach():
    return gym.wrappers.TimeLimit(Reach(), 40)
