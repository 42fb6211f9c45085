"""A tiny env in which each wrong way of bootstrapping leads to a different wrong choice."""

from enum import IntEnum
from typing import Any

import gymnasium as gym
import numpy as np

PRIZE = 3.0


class State(IntEnum):
    GO_PAYS = 0  # going pays the prize at once
    STAY_PAYS = 1  # staying does
    DELAYED = 2  # going leads to RICH; staying pays a little
    TIME_LIMIT = 3  # the same, but the episode is cut short on the way
    TERMINAL = 4  # the same, but the episode is over on the way, so RICH never comes
    RICH = 5
    POOR = 6


SHOULD_GO = {State.GO_PAYS, State.DELAYED, State.TIME_LIMIT}


def observe(state: State) -> np.ndarray:
    return np.eye(len(State), dtype=np.float32)[state]


class Crossroads(gym.Env):
    """Starts anywhere. Action 1 goes and 0 stays; a continuous one sets the chance of going."""

    observation_space = gym.spaces.Box(-1, 1, (len(State),))

    def __init__(self, continuous: bool) -> None:
        self.continuous = continuous
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = State(int(self.np_random.integers(len(State))))
        return observe(self.state), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        goes = bool(self.np_random.uniform(-1, 1) < action[0] if self.continuous else action)
        state, self.state = self.state, State.POOR
        if state in (State.RICH, State.POOR):
            self.state, reward = state, PRIZE if state is State.RICH else -PRIZE
        elif state in (State.GO_PAYS, State.STAY_PAYS):
            reward = PRIZE * (goes == (state is State.GO_PAYS))
        elif goes:
            self.state = State.RICH
            return observe(self.state), 0.0, state is State.TERMINAL, state is State.TIME_LIMIT, {}
        else:
            reward = 0.45 * PRIZE
        return observe(self.state), reward, True, False, {}
