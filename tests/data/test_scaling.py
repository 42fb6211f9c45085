"""An agent is free of the units of its observations and its reward."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from lightning import Callback
from support import EVERY_ALGORITHM, fit, gap, in_units, make, scripted

from rl_lightning import DQN, PPO, load
from rl_lightning.data import scaling
from rl_lightning.types import UsageError


def standardising(size=1, dtype=np.float64):
    return scaling.of_observations(spaces.Box(-1e3, 1e3, (size,), dtype), "auto", None)


def shown(module, values, block=50):
    """The module, having measured `values` `[N, D]` block by block."""
    for part in torch.as_tensor(values).split(block):
        module.measure(part[:, None, None], None)
    return module


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_powers_of_two_in_the_units_change_no_action(name, seeds):
    random, runs = np.random.default_rng(len(name) + seeds), []
    for powers in (np.zeros(7), random.integers(-40, 40, 7)):
        taken, factors = [], np.float32(2.0**powers)
        env = in_units(EVERY_ALGORITHM[name][1], factors, float(factors[-1]), taken)
        agent = make(
            name,
            env=env,
            reward="env",
            seeds=seeds,
            total_steps=192,
            eval_every=96,
            eval_episodes=1,
            max_episode_steps=30,
            lr=0.01,
        )
        runs.append((taken, list(fit(agent).parameters())))
    assert runs[0][0] == runs[1][0] and all(map(torch.equal, runs[0][1], runs[1][1]))


def test_numbers_come_out_standard_whatever_their_bounds_and_offset():
    values = np.random.default_rng(0).normal([0, 1.8e9, -5], [1e-6, 1, 1e5], (1_000, 3))
    module = shown(standardising(3), values)
    np.testing.assert_allclose(module.centre[0], values.mean(0), rtol=1e-9)
    np.testing.assert_allclose(module.scale[0], values.std(0), rtol=1e-6)
    assert module(torch.from_numpy(values)).std(0).tolist() == pytest.approx([1] * 3, abs=0.01)


def test_a_constant_is_0_and_fades_in_once_it_moves():
    module, moved = shown(standardising(), np.full((10_000, 1), 0.1)), torch.tensor([[7e5]])
    assert module(torch.tensor([[0.1]])) == module(moved) == 0
    heard = [shown(module, moved.expand(50, 1))(moved).item() for _ in range(400)]
    assert np.abs(np.diff([0, *heard])).max() < 0.1 and heard[-1] == pytest.approx(0.5**0.5)


def test_a_rare_flag_is_of_ordinary_size_and_a_glitch_changes_little():
    flags = shown(standardising(), (np.arange(10_000) % 1_000 == 0)[:, None] * 1.0)
    assert flags(torch.ones(1, 1)).item() == pytest.approx(scaling.RARE, rel=0.01)
    noise = np.random.default_rng(0).normal(size=(5_000, 1))
    noise[4_000] = 1e20
    module = shown(standardising(), noise)
    assert module.scale.item() == pytest.approx(1, rel=0.05)
    assert module(torch.tensor([[1e20]])) == scaling.CLIP


def test_one_hot_numbers_stay_as_they_are():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))])
    values = torch.tensor([[1.0, 0, 2], [1, 0, 4]])
    module = shown(scaling.of_observations(space, "auto", None), values)
    assert module(torch.tensor([[0.0, 1, 4]])).tolist() == [[0, 1, 1]]


def test_padding_is_not_measured_and_each_seed_has_its_own_statistics():
    agent = make("REINFORCE", env=scripted(lambda *_: {}), seeds=2)
    values = torch.tensor([[1.0, 10], [3, 30], [999, 50]]).view(3, 2, 1, 1)
    agent.obs_scaling.measure(values, values[..., 0] < 999)
    assert agent.obs_scaling.centre.flatten().tolist() == [2, 30]
    assert agent.member(0).obs_scaling.scale.item() == 1


def test_rewards_are_scaled_and_never_shifted():
    module = shown(scaling.of_rewards("auto"), np.full((100, 1), -4e6))
    assert module(torch.tensor([[-4e6], [0]])).flatten().tolist() == pytest.approx([-0.1, 0])
    late = shown(scaling.of_rewards("auto"), np.append(np.zeros(100_000), 1e-9)[:, None], 10_000)
    assert late(torch.tensor([[1e-9]])).item() == pytest.approx(scaling.RARE)


@pytest.mark.parametrize(
    ("scale", "top"), [("bounds", [1, 1, 9]), (None, [0.25, 255, 9]), ([1, 5, 3], [0.25, 51, 3])]
)
def test_fixed_scales(scale, top):
    space = spaces.Box(np.float32([0, 0, -np.inf]), np.float32([0.25, 255, np.inf]))
    values = torch.tensor([[0.25, 255, 9]])
    assert shown(scaling.of_observations(space, scale, None), values)(values).tolist() == [top]


@pytest.mark.parametrize(("scale", "seen"), [("auto", 0.1), (4, 2), (None, 8)])
def test_losses_see_scaled_rewards_and_logs_the_users(scale, seen):
    class Look(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            self.reward = block.reward

    env, look = scripted(lambda *_: {"reward": 8.0, "terminated": True}), Look()
    agent = fit(make("DQN", env=env, reward_scale=scale, lr=0.05, total_steps=1_600), look)
    assert look.reward.unique().tolist() == pytest.approx([seen])
    assert agent.session._training_values({})["train/q"] == pytest.approx(8, rel=0.1)
    assert set(agent.session.episodes.table()["shaped_return"]) == {8}


def test_a_policy_gradient_sees_observations_as_the_policy_that_played_did():
    class Noting(PPO):
        def act(self, obs, explore):
            acted.append(obs)
            return super().act(obs, explore)

        def prepare(self, rollout):
            prepared.append(rollout.obs)
            return super().prepare(rollout)

    acted, prepared = [], []
    fit(Noting("CartPole-v1", rollout_steps=4, total_steps=96, eval_every=0, compile=False))
    assert torch.equal(torch.stack(acted[4:]), torch.cat(prepared[1:]))
    assert prepared[0].flatten(0, 1).std(0, correction=0).tolist() == pytest.approx([1] * 4)


@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_statistics_travel_with_the_agent_and_playing_never_moves_them(name):
    agent = fit(make(name, seeds=2, total_steps=96, eval_every=96, eval_episodes=1))
    agent.trainer.save_checkpoint("a")
    agent.score(1)
    assert gap(agent, load("a")) == gap(agent, load("a", obs_scale="auto")) == 0
    assert agent.obs_scaling.count.flatten().tolist() == [96, 96]
    one, obs = agent.best().member(1), torch.rand(5, agent.obs_size)
    assert torch.equal(one.obs_scaling.scale, agent.obs_scaling.scale[1])
    torch.testing.assert_close(one.export()(obs), one(obs))
    assert load("a", obs_scale=None, reward_scale=2, num_envs=4).reward_scaling.scale[0] == 2


class Awkward(gym.Env):
    """Name the sign of a hint. Beside it: a constant, a clock, and a gauge that starts late."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, paid_from=0, moves_from=10**9):
        self.steps, self.paid_from, self.moves_from = 0, paid_from, moves_from

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hint = self.np_random.choice([-1, 1])
        gauge = 5e4 * (self.steps >= self.moves_from)
        return np.array([1.8e9 + self.hint, 1013.25, 1.8e9 + self.steps % 50, gauge]), {}

    def step(self, action):
        self.steps += 1
        paid = 1e6 * (action == (self.hint > 0)) * (self.steps > self.paid_from)
        return np.zeros(4), paid, True, False, {}


@pytest.mark.parametrize("name", ["DQN", "PPO"])
@pytest.mark.parametrize("late", ["paid_from", "moves_from"])
def test_what_comes_late_is_no_shock_to_the_policy(name, late):
    class Judge(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            gauge = 5e4 * (late == "moves_from" and agent.env_steps > 1_000)
            hints = ([1.8e9 + hint, 1013.25, 1.8e9 + 25, gauge] for hint in (-1, 1))
            right.append([agent.predict(np.array(obs)) for obs in hints] == [0, 1])

    right, steps = [], {"env_kwargs": {late: 1_000}, "total_steps": 2_400, "max_episode_steps": 1}
    agent = fit(make(name, env=Awkward, num_envs=1, lr=0.01, **steps), Judge())
    assert all(x.isfinite().all() for x in agent.state_dict().values())
    assert all(right[len(right) // 3 :] if late == "moves_from" else right[-10:])


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]
)
def test_wrappers_with_statistics_of_their_own_are_refused(wrapper):
    with pytest.raises(UsageError, match=f"{wrapper.__name__}.*Take it off"):
        DQN(lambda: wrapper(gym.make("CartPole-v1")))
