import gymnasium as gym
import numpy as np
import pytest
import torch
from support import fit, make, stored

from rl_lightning import SAC
from rl_lightning.data.exploration import Hold


class Waiting(gym.Env):
    """It pays 1 on its `pays_at`th step ever."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))

    def __init__(self, action_space, pays_at):
        self.action_space, self.pays_at, self.steps = action_space, pays_at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(self.steps == self.pays_at), False, False, {}


def play(hold, obs):
    with hold.playing(obs):
        return hold(torch.rand(len(obs)))


def test_a_draw_lasts_k_steps_or_more_with_chance_1_over_k():
    torch.manual_seed(0)
    hold = Hold(8, (20_000,), torch.float32, 2)
    draws = torch.stack([play(hold, torch.rand(20_000, 2)) for _ in range(9)])
    lasted = (draws == draws[0]).float().mean(1)
    assert lasted.tolist() == pytest.approx([*(1 / k for k in range(1, 9)), 0], abs=0.01)
    assert draws[-1].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_random_actions_are_held_in_training(name):
    def repeats(**changes):
        random = {"epsilon_end": 1} if name == "DQN" else {"learning_starts": 1_000}
        action = stored(fit(make(name, total_steps=640, **random, **changes))).action
        return (action[1:] == action[:-1]).float().mean()

    assert repeats(hold_steps=1) < 0.6 < 0.7 < repeats()


def test_a_hook_that_explores_moves_no_envs_draw():
    agent = fit(make("DQN", total_steps=64))
    before = agent.held.left.clone()
    assert agent.act(torch.zeros(50, 4), explore=True).unique().tolist() == [0, 1]
    assert torch.equal(agent.held.left, before)


def test_a_draw_ends_when_it_changes_nothing():
    torch.manual_seed(0)
    hold, obs = Hold(8, (2_000,), torch.float32, 2), torch.rand(2_000, 2)
    first = play(hold, obs)
    obs[:1_000, 1] += 1
    moved, stuck = (play(hold, obs) == first).float().view(2, -1).mean(1)
    assert moved == pytest.approx(0.5, abs=0.05) and stuck == 0


@pytest.mark.parametrize("name", ["DQN", "TD3"])
def test_play_is_random_until_the_first_reward(name):
    space = gym.spaces.Discrete(50) if name == "DQN" else gym.spaces.Box(-1, 1, (1,))
    calm = {"epsilon_steps": 1, "epsilon_end": 0.01} if name == "DQN" else {"exploration_noise": 0}

    def changes(**more):
        settings = {"total_steps": 640, "hold_steps": 1, "max_episode_steps": 20} | calm | more
        action = stored(fit(make(name, env=lambda: Waiting(space, 320), **settings))).action
        changed = (action[1:] != action[:-1]).flatten().float()
        return changed[100:300].mean(), changed[400:600].mean()

    before, after = changes()
    assert before > 0.9 and after < 0.15
    assert changes(reward_scale=None)[0] < 0.15


@pytest.mark.parametrize(("joints", "longest"), [(1, 100), (3, 100), (4, 1)])
def test_many_joints_are_not_held(joints, longest):
    assert SAC(lambda: Waiting(gym.spaces.Box(-1, 1, (joints,)), 1)).hold_steps == longest
