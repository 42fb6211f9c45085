"""Envs with the habits that users' own have."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_lightning.envs import TensorEnv


class Walk(gym.Env):
    """Ends after 2 to 9 steps. It observes its step, its length and a number that is its own."""

    observation_space = Box(-np.inf, np.inf, (3,))
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, continuous=False, render_mode=None):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.render_mode = render_mode

    def draw(self):
        return self.np_random.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.mark = 0, self.draw()
        return self.observe(), {}

    def observe(self):
        return np.array([self.t, 2 + int(8 * self.mark), self.mark], np.float32)

    def step(self, action):
        self.t += 1
        obs, push = self.observe(), float(np.sum(action))
        info = {"push": push, "parts": {"two": 2}, "place": np.array([self.t, -1.0]), "word": "a"}
        if has_ended := bool(self.t == obs[1]):
            info |= {"is_success": self.t > 5, "length": self.t}
        return obs, self.mark + push, has_ended, False, info

    def render(self):
        return np.full((8, 8, 3), 20 * self.t, np.uint8) if self.render_mode else None


class Pick(gym.Env):
    """Each step allows some of six options, and pays the one taken. It fails at any other."""

    observation_space = Box(0, 1, (1,))
    metadata = Walk.metadata

    def __init__(self, by_method=False, action_space=None):
        self.action_space, self.by_method = action_space or Discrete(6, start=1), by_method
        self.starts = [0, 3] if self.action_space.shape else [0]
        if by_method:
            self.action_masks = lambda: self.mask.tolist()

    def seen(self):
        self.mask = self.np_random.random(6) < 0.3
        for start in self.starts:
            self.mask[start + self.np_random.integers(6 // len(self.starts))] = True
        info = {} if self.by_method else {"action_mask": self.mask.astype(np.int8)}
        return self.np_random.random(1, np.float32), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.seen()

    def step(self, action):
        assert self.mask[self.starts + np.ravel(action - self.action_space.start)].all(), "masked"
        self.t += 1
        obs, info = self.seen()
        return obs, float(np.sum(action)), self.t == 5, False, info

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Puck(TensorEnv):
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(3)
    max_episode_steps = 20
    goal = torch.tensor(0.25)

    def reset(self):
        return torch.rand(2) - 0.5

    def step(self, state, action):
        speed = 0.5 * state[1] + 0.1 * (action - 1)
        place = state[0] + speed
        miss = (place - self.goal).abs()
        info = {"is_success": miss < 0.1, "miss": miss}
        return torch.stack([place, speed]), -miss, place.abs() > 2, info


class Cells(Puck):
    """A nested state, nested observations, plain numbers, masks and a picture."""

    observation_space = Dict(cell=Discrete(5, start=-2), time=Box(0, 99, ()))

    def reset(self):
        return {"cell": torch.randint(-2, 3, ()), "time": torch.tensor(0)}

    def step(self, state, action):
        return {"cell": state["cell"] + action - 1, "time": state["time"] + 0.5}, -1, False

    def action_masks(self, state):
        return (state["cell"] + torch.arange(-1, 2)).abs() <= 2

    def render(self, state):
        return torch.full((8, 8, 3), 100 + state["cell"], dtype=torch.uint8)


def plain_loop(env, agent, episodes, pay=lambda reward, info: reward):
    returns = []
    for seed in range(episodes):
        (obs, info), total, has_ended = env.reset(seed=seed), 0.0, False
        while not has_ended:
            obs, reward, *ends, info = env.step(agent.predict(obs, info.get("action_mask")))
            total, has_ended = total + pay(reward, info), any(ends)
        returns.append(total)
    return returns


gym.register("Walk-v0", Walk)


class Pier(gym.Env):
    """Walk back, stay or walk on, for at most 20 steps. The end, at 8 metres, pays 1."""

    observation_space, action_space = Box(0, 8, (1,)), Discrete(3)
    metadata = Walk.metadata

    def __init__(self, length=8, render_mode=None):
        self.length, self.render_mode = length, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(0, 2), 0
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x, self.t = max(0, self.x + action - 1), self.t + 1
        is_there = bool(self.x >= self.length)
        info = {"is_success": is_there, "near": float(self.x > 4), "effort": float(action != 1)}
        return np.array([self.x], np.float32), float(is_there), is_there, self.t == 20, info

    def render(self):
        return np.full((8, 8, 3), int(20 * self.x) % 256, np.uint8) if self.render_mode else None


def pier(**kwargs):
    return gym.wrappers.TimeLimit(Pier(**kwargs), 20)


class Lamp(gym.Env):
    """A lamp is lit on the left or the right of a noisy picture; the action says where."""

    def __init__(self, shape=(3, 10, 12), width_axis=-1, continuous=False, unit=1):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self.width_axis, self.unit = width_axis, unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._picture(), {}

    def step(self, action):
        self.steps += 1
        reward = float((np.ravel(action)[0] > 0) == self.is_right)
        return self._picture(), reward, self.steps == 5, False, {}

    def _picture(self):
        self.is_right = self.np_random.random() < 0.5
        picture = self.np_random.integers(0, 8, self.observation_space.shape, np.uint8)
        columns = np.moveaxis(picture, self.width_axis, 0)
        columns[self.np_random.integers(3) + self.is_right * (len(columns) - 3)] = 60
        return picture * self.unit


class Bits(gym.Env):
    """Flip one bit a step until they all match the goal."""

    def __init__(self, count=4):
        bits = gym.spaces.MultiBinary(count)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(dict.fromkeys(keys, bits))
        self.action_space = gym.spaces.Discrete(count)

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(0, 2, (2, self.action_space.n), np.int8)
        return self._obs(), {}

    def step(self, action):
        self.bits[action] ^= 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._obs(), reward, reward == 0, False, {"is_success": reward == 0}

    def _obs(self):
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal.copy()}
