"""A term's weight may differ between the seeds of a population."""

import numpy as np
import pytest
from support import CLOSE, both_ways, fit, gap, make
from users_envs import pier

from rl_lightning import DQN, PerSeed, load, rewards, study
from rl_lightning.rewards import env, pole_angle
from rl_lightning.types import UsageError

MIXED = env + PerSeed(0, -1, 2.5) * pole_angle


def test_arithmetic_and_text():
    reward = np.float32(2) * (MIXED + pole_angle) - PerSeed(1, 2, 3) * env
    assert str(reward) == "PerSeed(1, 0, -1)*env + PerSeed(2, 0, 7)*pole_angle"
    assert rewards.parse(str(reward)) == reward
    assert rewards.parse("env - pole_angle * PerSeed(0, 1,-2.5)") == MIXED
    assert reward.member(2) == 7 * pole_angle - env
    assert rewards.Reward.per_seed([env, env - pole_angle, env + 2.5 * pole_angle]).member(1) == (
        env - pole_angle
    )
    assert (env + PerSeed(0, 3) * rewards.pole_potential).keeps_optimum and not MIXED.keeps_optimum


@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE"])
@pytest.mark.parametrize("bonus", [pole_angle, rewards.term(lambda t: t.obs[..., 0])], ids=str)
def test_each_member_learns_as_it_would_if_all_had_its_weight(name, bonus):
    settings = {"env": "CartPole-v1", "seeds": 2, "total_steps": 128}
    settings |= {"total_steps": None, "total_episodes": 3} if name == "REINFORCE" else {}
    mixed = fit(make(name, reward=env + PerSeed(0, 5) * bonus, **settings))
    alike = [fit(make(name, reward=env + weight * bonus, **settings)) for weight in (0, 5)]
    assert gap(mixed.member(0), alike[0].member(0)) < CLOSE
    assert (
        gap(mixed.member(1), alike[1].member(1)) < CLOSE < gap(mixed.member(1), alike[0].member(1))
    )
    assert mixed.member(1).reward == env + 5 * bonus


def test_compiled_means_the_same():
    settings = {"reward": MIXED, "seeds": 3, "total_steps": 128, "tensor_env": True}
    both_ways(lambda **mode: make("DQN", **settings, **mode))


def test_checkpoints_keep_the_weights():
    agent = fit(make("DQN", reward=MIXED, seeds=3, total_steps=64))
    agent.trainer.save_checkpoint("all.ckpt")
    assert load("all.ckpt").reward == MIXED
    one = fit(load("all.ckpt").member(2))
    one.trainer.save_checkpoint("one.ckpt")
    assert load("one.ckpt").reward == env + 2.5 * pole_angle
    assert one.hparams.reward == "env + 2.5*pole_angle"
    with pytest.raises(UsageError, match="reward was"):
        fit(make("DQN", reward=2 * MIXED, seeds=3, total_steps=128), resume="all.ckpt")
    longer = {"reward": MIXED, "seeds": 3, "total_steps": 128}
    assert gap(fit(make("DQN", **longer), resume="all.ckpt"), fit(make("DQN", **longer))) == 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: DQN("CartPole-v1", reward=MIXED), "set seeds=3"),
        (lambda: DQN("CartPole-v1", true_reward=MIXED, seeds=3), "true_reward.*not a PerSeed"),
        (lambda: MIXED + PerSeed(1, 2) * env, "different numbers of seeds"),
        (lambda: PerSeed([1, 2]), "a number for each seed"),
        (lambda: PerSeed(1, np.inf) * env, "has the weight"),
        (lambda: study.audit(pier, PerSeed(1, 2) * env), "an audit takes one weight"),
        (lambda: study.compare("CartPole-v1", [env, MIXED], seeds=3), "an arm"),
    ],
)
def test_what_cannot_work_is_refused_by_name(mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake()
