import gymnasium as gym
import numpy as np
import pytest

from rl_lightning.media.clips import film


class Counter(gym.Env):
    """Counts to `length` in one array that it overwrites, and renders the count as a red level."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)
    render_mode = "rgb_array"

    def __init__(self, length, fps=50, size=(40, 30)):
        self.length, self.size, self.renders = length, size, 0
        self.metadata = {"render_fps": fps}

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 0.5, self.count[0] == self.length, False, {}

    def render(self):
        self.renders += 1
        return np.full((*self.size[::-1], 3), (int(self.count[0]) % 256, 0, 0), np.uint8)


@pytest.fixture
def counter_env():
    return Counter


@pytest.fixture
def counter_clip():
    def make(length, max_frames=500, **kwargs):
        return film(Counter(length, **kwargs), lambda observation: 0, 0, max_frames)

    return make
