"""An agent that plays what its settings say, so that the best ones are known."""

import gymnasium as gym
import numpy as np
import torch

from rl_lightning import A2C

QUICK = {"total_steps": 40, "num_envs": 1, "rollout_steps": 4, "hidden_sizes": [4]}
QUICK |= {"compile": False, "final_episodes": 2, "trial_episodes": 2, "confirm_seeds": 5}


class Aim(gym.Env):
    """One step, which pays less the further the action is from 0.3."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        assert np.isfinite(action).all()
        return np.zeros(1, np.float32), -abs(float(action[0]) - 0.3), True, False, {}


class Dial(A2C):
    def __init__(self, env, knob: float = -0.5, notch: int = 0, placebo=0.0, **kwargs):
        super().__init__(env, **kwargs)
        self.knob, self.notch = knob, notch

    def act(self, obs, explore):
        if explore:
            return super().act(obs, explore)
        if self.notch == 13:
            raise RuntimeError("an unlucky notch")
        return torch.zeros_like(obs) + self.knob + self.notch
