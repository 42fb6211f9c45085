"""Losses against numbers worked out on paper, probe envs with known values, and real learning."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import REPLAY, SMALL, fit, gap, make, scripted
from torch import nn, tensor

from rl_lightning import A2C, DQN, PPO, QRDQN, REINFORCE, SAC, TD3, recipes
from rl_lightning.algorithms.a2c import Samples
from rl_lightning.callbacks import StopWhenSolved
from rl_lightning.types import Batch, Rollout, UsageError


def constant(network, *outputs):
    last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
    last.weight.data.zero_()
    last.bias.data = tensor(outputs, dtype=torch.float32)


def two_steps(agent, action):
    """Both pay 1; the first is truncated and the second terminated."""
    obs, ones, ends = torch.zeros(2, agent.obs_size), torch.ones(2), tensor([False, True])
    return Batch(obs, action, ones, obs, ends, ~ends, 0.9 * ones, ones)


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({"double": False}, (8**2 + 1**2) / 2),  # targets 10 and 1
        ({"double": False, "error": "huber"}, (7.5 + 0.5) / 2),
        ({"double": True}, (3.5**2 + 1**2) / 2),  # the online network picks the action worth 5
    ],
)
def test_dqn_loss_on_paper(settings, loss):
    agent = DQN("CartPole-v1", dueling=False, **{"error": "squared"} | settings)
    constant(agent.q, 2, 0)
    constant(agent.q_target, 5, 10)
    assert agent.loss(two_steps(agent, tensor([0, 0])))[0].item() == pytest.approx(loss)


def test_td3_regresses_both_critics_on_the_smaller_target():
    agent = TD3("Pendulum-v1")
    for network, value in zip([*agent.q.twins, *agent.q_target.twins], (2, 1, 10, 50)):
        constant(network, value)
    batch = two_steps(agent, torch.zeros(2, 1))
    assert agent.loss(batch)[0].item() == pytest.approx((8**2 + 1 + 9**2 + 0) / 4)
    assert agent.actor_loss(batch).item() == -2


def test_ppo_loss_on_paper():
    agent = PPO("CartPole-v1", normalize_advantage=False, entropy_weight=0.1)
    constant(agent.actor, 0, 0)
    constant(agent.critic, 1)
    old = tensor([0.25, 0.25]).log()  # so both ratios are 2
    batch = Samples(torch.zeros(2, 4), tensor([0, 1]), old, tensor([1.0, -1]), tensor([3.0, 1]))
    expected = -(1.2 - 2) / 2 + 0.5 * 2 - 0.1 * math.log(2)
    assert agent.loss(batch)[0].item() == pytest.approx(expected)


def test_the_lectures_loss_on_paper():
    agent = recipes.REINFORCE_CARTPOLE.agent(gamma=1.0)
    constant(agent.actor, math.log(0.25), math.log(0.75))
    obs, end = torch.zeros(3, 1, 4), tensor([[False], [False], [True]])
    rollout = Rollout(obs, tensor([[0], [0], [1]]), torch.ones(3, 1), obs, end, end, end | True)
    # Returns 3, 2, 1 standardise to 1, 0, -1, and the loss is their sum, not their mean.
    assert agent.loss(agent.prepare(rollout))[0].item() == pytest.approx(math.log(3))


@pytest.mark.parametrize("cls", [DQN, QRDQN])
@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 2)])
def test_q_values_reach_their_known_fixed_point(cls, ending, value):
    env = scripted(lambda *_: {"obs": 0, "reward": 1.0, ending: True})
    settings = REPLAY | {"updates_per_block": 16, "target_sync": 32, "lr": 1e-2}
    agent = fit(cls(env, gamma=0.5, total_steps=800, **settings))
    assert agent.action_scores(torch.zeros(1, 1))[1][0].tolist() == pytest.approx(
        [value] * 2, abs=0.05
    )


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("length", [1, 5])
def test_zero_rewards_and_one_step_episodes_give_a_finite_loss(normalize, length):
    env = scripted(lambda t, _: {"terminated": t == length})
    agent = fit(REINFORCE(env, normalize_returns=normalize, total_episodes=5, **SMALL))
    assert agent.session.metrics["loss"][0].isfinite()


def test_default_reinforce_learns_a_bandit():
    env = scripted(lambda _, action: {"reward": float(action), "terminated": True})
    agent = fit(REINFORCE(env, total_episodes=150, seeds=3))
    assert all(agent.member(i).action_scores(torch.zeros(1, 1))[1][0, 1] > 0.9 for i in range(3))


def test_epsilon_follows_env_steps():
    agent = make("DQN", epsilon_end=0.1, epsilon_steps=100, steps_per_block=10, total_steps=50)
    assert fit(agent).epsilon.item() == pytest.approx(0.55)


@pytest.mark.parametrize(("period", "syncs"), [(501, 10), (0, 501)])
def test_target_syncs_count_env_steps_whatever_the_block(period, syncs):
    class Counting(DQN):
        syncs = 0

        def sync_target(self):
            self.syncs += 1

    settings = REPLAY | {"steps_per_block": 10, "updates_per_block": 1, "learning_starts": 0}
    assert (
        fit(Counting("CartPole-v1", target_sync=period, total_steps=5_010, **settings)).syncs
        == syncs
    )


def test_td3_delays_its_actor():
    agent = fit(make("TD3", policy_delay=3, total_steps=128))
    state = agent.trainer.optimizers[0].state
    assert [state[next(net.parameters())]["step"] for net in (agent.q, agent.actor)] == [12, 4]


@pytest.mark.parametrize(
    ("cls", "env", "threshold", "settings"),
    [
        (DQN, "CartPole-v1", 200, {"total_steps": 15_000, "eval_every": 1_000}),
        (QRDQN, "CartPole-v1", 200, {"total_steps": 15_000, "eval_every": 1_000, "quantiles": 8}),
        (REINFORCE, "CartPole-v1", 200, {"total_steps": 60_000, "eval_every": 2_000}),
        (A2C, "CartPole-v1", 200, {"total_steps": 60_000}),
        (PPO, "CartPole-v1", 475, {"total_steps": 60_000}),
        (
            SAC,
            "Pendulum-v1",
            -400,
            {"total_steps": 9_000, "eval_every": 500, "batch_size": 64, "n_step": 3},
        ),
        (
            TD3,
            "Pendulum-v1",
            -400,
            {"total_steps": 15_000, "eval_every": 500, "batch_size": 64, "n_step": 3},
        ),
    ],
)
def test_it_learns_a_real_task(cls, env, threshold, settings):
    agent = cls(env, compile=False, **settings)
    assert agent.score(10).mean() < threshold - 100
    fit(agent, stop := StopWhenSolved(threshold))
    assert stop.solved_at[0] == agent.env_steps
    assert agent.score(20).mean() > threshold - 0.25 * abs(threshold)


def test_users_bring_networks_optimizers_and_schedules():
    class Mine(DQN):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.q.parameters(), lr=1e-2)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 40, 0.5)]

    agent = fit(Mine("CartPole-v1", network=nn.Linear, total_steps=96, **REPLAY))
    assert isinstance(agent.q, nn.Linear)
    assert agent.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(1e-2 / 4)
    agent = fit(make("DQN", optimizer=torch.optim.RMSprop, lr_decay_steps=128, total_steps=96))
    assert type(agent.trainer.optimizers[0]) is torch.optim.RMSprop
    assert agent.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(1e-3 / 4)


def test_dropout_is_off_when_predicting():
    def noisy(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 32), nn.Dropout(0.9), nn.Linear(32, outputs))

    agent = fit(make("SAC", network=noisy, total_steps=32)).train()
    assert len({agent.predict(np.ones(3)).item() for _ in range(5)}) == 1


def test_a_seed_repeats_itself_and_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    runs = [fit(make("SAC", seed=seed, total_steps=96)) for seed in (1, 1, 2)]
    assert gap(runs[0], runs[1]) == 0 < gap(runs[0], runs[2])
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["QRDQN", "SAC", "PPO", "REINFORCE"])
def test_an_exported_policy_acts_as_predict_does(name):
    agent = fit(make(name, total_steps=64))
    policy, space = agent.export(), gym.make(agent.task.name).observation_space
    space.seed(0)
    observations = np.array([space.sample() for _ in range(20)])
    expected = np.array([agent.predict(obs) for obs in observations])
    batch = torch.from_numpy(observations)
    torch.export.save(torch.export.export(policy, (batch,)), "policy.pt2")
    np.testing.assert_allclose(torch.export.load("policy.pt2").module()(batch), expected, atol=1e-5)
    np.testing.assert_allclose(policy(batch[0]), expected[0], atol=1e-5)
    assert not any(hasattr(module, "training_step") for module in policy.modules())
    assert not any("target" in key or "critic" in key for key in policy.state_dict())


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        ({"lr": float("nan")}, "lr must be"),
        ({"total_steps": 10.5}, "total_steps must be a whole number"),
        ({"double": "no"}, "double must be True or False"),
        ({"hidden_sizes": [64, 0]}, "hidden_sizes must be a list in which"),
        ({"obs_scale": [1, 2]}, "obs_scale needs 4 numbers"),
        ({"num_envs": 3, "steps_per_block": 10}, "multiple of num_envs"),
        ({"buffer_size": 10**12}, r"buffer_size 1,000,000,000,000 .* would take [\d,.]+ GiB"),
        ({"seeds": 60_000, "hidden_sizes": [2048, 2048]}, r"60,000 seed\(s\) would take"),
    ],
)
def test_bad_settings_are_refused_by_name(changes, named):
    with pytest.raises(UsageError, match=named):
        fit(make("DQN", **changes))


def test_a_table_of_states_gets_short_returns():
    assert [DQN(env).n_step for env in ("FrozenLake-v1", "CartPole-v1")] == [1, 3]
    assert [PPO(env).gae_lambda for env in ("FrozenLake-v1", "CartPole-v1")] == [0.7, 0.97]
    assert DQN("FrozenLake-v1", n_step=3).n_step == 3
