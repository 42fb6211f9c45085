"""Relabelling goals."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from support import REPLAY, both_ways, fit, gap, resumed
from users_envs import Bits

from rl_lightning import DQN, SAC, TD3, CrossQ, rewards
from rl_lightning.envs import TensorEnv
from rl_lightning.types import UsageError

SETTINGS = REPLAY | {"hindsight": True, "total_steps": 256, "max_episode_steps": 6}
LINE = Dict(dict.fromkeys(("achieved_goal", "desired_goal", "observation"), Box(-1e6, 1e6, (1,))))


class Counter(gym.Env):
    """It achieves 1, 2, 3 and so on, from a start that tells its episode. The goal is -1."""

    observation_space, action_space = LINE, Box(-1, 1, (1,))

    def compute_reward(self, achieved, desired, info):
        return 0.0 if achieved.item() == desired.item() else -1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 10.0 * self.np_random.integers(1, 10_000)
        return self._obs(), {}

    def step(self, action):
        self.at += 1
        return self._obs(), -1.0, False, False, {}

    def _obs(self):
        return dict(zip(LINE, np.array([[self.at], [-1], [self.at]], np.float32)))


class Ending(Counter):
    def compute_terminated(self, achieved, desired, info):
        return achieved.item() == desired.item()


def sampled(agent):
    batch, _ = fit(agent).session.dataset.replay.sample(4, 256)
    return type(batch)(*(x.flatten(0, 2) for x in batch))


@pytest.mark.parametrize(("seeds", "num_envs"), [(1, 1), (2, 4)])
def test_a_new_goal_is_one_that_the_same_episode_goes_on_to_achieve(seeds, num_envs):
    batch = sampled(SAC(Counter, seeds=seeds, num_envs=num_envs, buffer_size=100, **SETTINGS))
    (at, goal, _), is_new = batch.obs.T, batch.obs[:, 1] != -1
    assert is_new.float().mean() == pytest.approx(0.8, abs=0.05)
    assert torch.equal(goal, batch.next_obs[:, 1]) and torch.equal(at + 1, batch.next_obs[:, 0])
    assert ((goal > at) & (goal // 10 == at // 10))[is_new].all()
    assert set((goal - at)[is_new].tolist()) == {1, 2, 3, 4, 5, 6}
    assert torch.equal(batch.reward, -(goal != at + 1).float()) and not batch.terminated.any()


def test_n_steps_stop_at_a_new_goal_that_ends_the_episode():
    batch = sampled(SAC(Ending, n_step=3, gamma=0.5, **SETTINGS))
    at, goal, reached = batch.obs[:, 0], batch.obs[:, 1], batch.next_obs[:, 0]
    assert torch.equal(batch.terminated, reached == goal) and batch.terminated.any()
    misses = reached - at - batch.terminated.float()
    assert torch.equal(batch.reward, -2 * (1 - 0.5**misses))
    assert torch.equal(batch.discount, 0.5 ** (reached - at)) and (reached - at).max() == 3


def test_it_finds_out_that_a_goal_ends_an_episode():
    batch = sampled(DQN(Bits, **SETTINGS))
    assert torch.equal(batch.terminated, batch.reward == 0)


def test_the_users_terms_are_paid_for_the_new_goal():
    far = rewards.term(lambda t: (t.obs["desired_goal"] - t.obs["achieved_goal"])[..., 0])
    batch = sampled(SAC(Counter, reward=2 * far, **SETTINGS))
    assert torch.equal(batch.reward, 2 * (batch.obs[:, 1] - batch.obs[:, 0]))


def test_a_goal_that_never_changes_is_still_seen():
    agent = fit(SAC(Counter, **SETTINGS))
    assert agent.obs_scaling.heard.min() > 0.9


@pytest.mark.parametrize("cls", [TD3, CrossQ])
def test_it_resumes_and_compiles(cls):
    def build(**changes):
        return cls(Counter, **SETTINGS | {"total_steps": 96, "prioritized": True} | changes)

    assert gap(fit(build()), resumed(build)) == 0
    assert not both_ways(build).session.engine.refused


def test_a_tensor_env():
    class Slider(TensorEnv):
        observation_space, action_space = LINE, Box(-1, 1, (1,))

        def reset(self):
            return torch.rand(2)

        def observe(self, state):
            return dict(zip(LINE, (state[:1], state[1:], state[:1])))

        def step(self, state, action):
            state = torch.cat([state[:1] + action, state[1:]])
            return state, self.compute_reward(state[:1], state[1:], {}), False

        def compute_reward(self, achieved, desired, info):
            return -(achieved - desired).abs().sum()

    batch = sampled(SAC(Slider(), **SETTINGS))
    assert torch.allclose(batch.reward, -(batch.next_obs[:, 0] - batch.next_obs[:, 1]).abs())


def test_it_learns_what_is_seldom_stumbled_on():
    settings = {"env_kwargs": {"count": 8}, "max_episode_steps": 8, "total_steps": 4_500}
    settings |= {
        "true_reward": "success",
        "eval_every": 0,
        "compile": False,
        "gamma": 0.9,
        "n_step": 1,
    }
    settings |= {"updates_per_block": 16, "hidden_sizes": [128, 128], "lr": 5e-3}
    ours, plain = (fit(DQN(Bits, hindsight=x, **settings)).score(50).mean() for x in (True, False))
    assert ours > 0.7 and plain < 0.3


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        ("CartPole-v1", {}, "'achieved_goal', and .*'desired_goal', and a method compute_reward"),
        (Bits, {"reward": "env + success"}, "reads the env's info"),
        (lambda: gym.wrappers.TransformReward(Bits(), lambda r: 5 * r), {}, "paid -5 .* gives -1"),
    ],
)
def test_refusals(source, settings, words):
    with pytest.raises(UsageError, match=words):
        fit(DQN(source, **SETTINGS | settings))
