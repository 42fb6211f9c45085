import math
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import REPLAY, Sampler, fit, gap, make, scripted, stored
from torch import tensor

from rl_lightning import DQN, rewards
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.rewards.builtin import BUILT_IN
from rl_lightning.rewards.text import anchor
from rl_lightning.types import Transition, UsageError


def step(obs, next_obs, terminated=False):
    flag = tensor([terminated])
    return Transition(tensor([obs]), tensor([0]), tensor([1.0]), tensor([next_obs]), flag, ~flag)


def test_the_articles_formulas():
    assert rewards.pole_angle(step([0, 0, 0.1, 0], [0, 0, -0.04, 0])).item() == pytest.approx(6)
    climbed = step([0.0, 0.0], [math.pi / 6, 0.02])
    assert rewards.car_energy(climbed).item() == pytest.approx(100 * (0.0025 + 0.0002))
    # From hanging at rest (a gap of 10) to the top at a speed of 1 (a gap of 0.16665).
    swung = step([-1.0, 0, 0], [1.0, 0, 1])
    assert rewards.swing_up(swung).item() == pytest.approx(25 - 16.665 + 1000)


@pytest.mark.parametrize(("terminated", "paid"), [(True, -2), (False, 2.5)])
def test_a_potential_is_zero_only_after_termination(terminated, paid):
    phi = rewards.potential(lambda obs: obs[..., 0])
    assert phi(step([2.0], [5.0], terminated), 0.9).item() == pytest.approx(paid)


def test_true_and_shaped_returns_are_logged_apart():
    agent = fit(DQN("MountainCar-v0", reward="0*env", total_steps=200, **REPLAY))
    table = agent.session.episodes.table()
    assert (table["return"].tolist(), table["shaped_return"].tolist()) == ([-200], [0])


def test_each_terms_share_is_logged():
    @rewards.term
    def a(t):
        return torch.ones_like(t.reward)

    @rewards.term
    def b(t):
        return torch.full_like(t.reward, -0.25)

    env = scripted(lambda t, _: {"terminated": t == 4})
    table = fit(DQN(env, reward=a + b, total_steps=32, **REPLAY)).session.episodes.table()
    assert [set(table[k]) for k in ("reward/a", "reward/b", "shaped_return")] == [{4}, {-1}, {3}]


def test_rewards_see_raw_observations_and_real_torques():
    reward = rewards.term(lambda t: 100 * t.action[..., 0] + t.obs[..., 2])
    steps = stored(
        fit(DQN("Pendulum-v1", action_bins=5, reward=reward, n_step=1, total_steps=64, **REPLAY))
    )
    torch.testing.assert_close(steps.reward, 100 * (steps.action - 2) + steps.obs[:, 2])


def test_rewards_see_nested_observations_as_the_env_gives_them():
    inner = gym.spaces.Tuple([gym.spaces.Discrete(1, start=7), gym.spaces.Box(3, 3, (2, 2))])
    space = gym.spaces.Dict(pair=inner)
    reward = rewards.term(lambda t: t.obs["pair"][0] * t.next_obs["pair"][1][..., 1, 1])
    settings = REPLAY | {"n_step": 1, "total_steps": 32, "max_episode_steps": 9}
    agent = DQN(lambda: Sampler(space, gym.spaces.Discrete(2)), reward=reward, **settings)
    assert set(stored(fit(agent)).reward.tolist()) == {21}


def test_terms_that_dont_fit_are_refused_by_name():
    def too_wide(t):
        return t.obs

    def meddles(t):
        return t.reward.add_(1)

    for reward, name in (
        (too_wide, "too_wide"),
        (meddles, "meddles"),
        ("car_energy", "car_energy"),
    ):
        with pytest.raises(UsageError, match=name):
            DQN("CartPole-v1", reward=reward)


@pytest.mark.parametrize(
    "text",
    [
        '__import__("os").getcwd()',
        "",
        "env +",
        "env env",
        "2*3",
        "env*env",
        "1e999*env",
        "e" * 20_000,
    ],
)
def test_text_that_is_no_weighted_sum_is_refused(text):
    with pytest.raises(UsageError):
        rewards.parse(text)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'swing_up'"):
        rewards.parse("env + 0.1*swingup")


def test_text_means_its_weights_however_it_is_spaced():
    rng = random.Random(0)
    for _ in range(300):
        text, weights = "", {}
        for name in rng.choices(list(BUILT_IN), k=rng.randint(1, 5)):
            weight, sign = rng.choice([1, 2, 0.5, 1e-7, 3e20]), rng.choice("+-")
            pieces = rng.choice([[repr(weight), "*", name], [name, "*", f"{weight:e}"]])
            text += rng.choice(["", " ", "\t"]).join(["", sign, *pieces])
            weights[name] = weights.get(name, 0) + (weight if sign == "+" else -weight)
        reward = rewards.parse(text)
        assert dict(zip(reward.names, reward.weights.values())) == weights
        assert rewards.parse(str(reward)).weights == reward.weights


@pytest.mark.parametrize("path", ["mine.py", "env-2/my rewards.py", "a - b/é+x.py", "2nd-try.py"])
def test_a_file_may_have_an_awkward_path(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("def bonus(t):\n    return 10 * t.reward\n")
    for file in (path, Path(path).resolve()):
        text = f"env - 0.5*{file}:bonus + {file}:bonus"
        assert rewards.parse(text)(step([0.0], [0.0])).item() == 6
        assert rewards.parse(anchor(text))(step([0.0], [0.0])).item() == 6


def test_a_missing_file_is_named():
    with pytest.raises(UsageError, match="no file .*my-rewards.py"):
        rewards.parse("env + my-rewards.py:bonus")


def test_only_env_plus_potentials_keeps_the_optimum():
    texts = ["2*env - car_potential", "env + car_energy", "-env", "car_potential"]
    assert [rewards.parse(text).keeps_optimum for text in texts] == [True, False, False, False]


class Door(gym.Env):
    """Action 1 leaves and earns 1; action 0 waits, pacing to and fro."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.obs = np.full(1, 0.5, np.float32)
        return self.obs, {}

    def step(self, action):
        self.obs = 1.25 - self.obs
        return self.obs, float(action), bool(action), False, {}


WAITING = rewards.env + 10 * rewards.potential(lambda obs: obs[..., 0])


@pytest.mark.parametrize("compile", [False, True])
def test_without_a_bootstrap_a_potential_pays_every_episode_alike(compile):
    settings = {"max_episode_steps": 3, "gamma": 1.0, "total_episodes": 60, "compile": compile}
    with without_compiler():
        table = fit(
            make("REINFORCE", env=Door, reward=WAITING, **settings)
        ).session.episodes.table()
    assert set(table["return"]) == {0, 1}  # so some ran out of time
    np.testing.assert_allclose(table["shaped_return"] - table["return"], -5, atol=1e-5)


def test_a_potential_is_left_out_of_returns_that_are_standardised():
    settings = {
        "env": Door,
        "max_episode_steps": 3,
        "total_episodes": 20,
        "normalize_returns": True,
    }
    assert gap(*(fit(make("REINFORCE", reward=r, **settings)) for r in (WAITING, "env"))) == 0


@pytest.mark.parametrize("name", ["REINFORCE", "PPO", "DQN"])
def test_a_potential_doesnt_teach_waiting_for_the_time_limit(name):
    settings = {
        "max_episode_steps": 3,
        "total_steps": 3_000,
        "lr": 0.01,
        "gamma": 0.9,
        "num_envs": 8,
    }
    if name == "PPO":  # it must keep exploring until its critic has learnt the potential
        settings |= {"total_steps": 10_000, "lr": 0.003, "entropy_weight": 0.1}
    assert fit(make(name, env=Door, reward=WAITING, **settings)).score(1) == 1


def test_a_term_that_mixes_the_steps_of_a_batch_is_refused():
    with pytest.raises(UsageError, match="according to the others in its batch"):
        make("DQN", reward=lambda t: t.reward - t.obs.abs().sum())
    make("DQN", reward=lambda t: t.reward - t.obs.abs().sum(-1) + torch.rand(len(t.obs)))
