import gymnasium as gym
import numpy as np
import pytest

from rl_lightning import DQN
from rl_lightning.data.carried import made_up_steps

FIRST_NUMBERS = [0.4576, 0.8787, 0.6336, 0.8569]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (gym.spaces.Box(0, 9, (4,), np.float32), FIRST_NUMBERS),
        (gym.spaces.Box(0, 9, (4,), np.float64), FIRST_NUMBERS),
        (gym.spaces.Box(0, 9, (4,), np.uint8), [0, 0, 0, 0]),
        (gym.spaces.Discrete(4), [2, 2, 3, 0]),
    ],
)
def test_made_up_steps_are_those_that_stored_studies_were_paid_for(space, expected):
    def env():
        inner = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(inner, lambda _: space.sample(), space)

    agent = DQN(env)
    steps = made_up_steps(agent.task, agent.actions, 4)
    assert steps.next_obs.reshape(4, -1)[:, 0].tolist() == pytest.approx(expected, abs=1e-4)
    assert steps.reward.tolist() == pytest.approx([0.4275, 0.4359, 0.0478, 0.4181], abs=1e-4)
