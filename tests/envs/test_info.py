"""`info`, success and the true reward."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from support import EVERY_ALGORITHM, both_ways, fit, gap, make, on_walk, resumed, stored
from users_envs import Walk, plain_loop

from rl_lightning import load, rewards, study
from rl_lightning.callbacks import EpisodesCsv, StopWhenSolved
from rl_lightning.cli.commands import run
from rl_lightning.types import UsageError

TEXT = "2*info.push - info.parts.two + 10*info.length + success"


def far(t):
    return t.info["place"][..., 0] * t.info["place"][..., 1] + t.info.get("absent", 3)


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_every_algorithm_is_paid_from_info_and_judged_by_the_true_reward(name):
    settings = {"reward": TEXT, "true_reward": "success", "log_info": ["length", "parts.two"]}
    agent = both_ways(lambda **how: on_walk(name, seeds=2, **settings | how))
    assert not agent.session.engine.refused
    table = agent.session.episodes.table()
    length = table["length"]
    assert set(table["success"]) == {0, 1}
    for column in ("success", "return", "reward/success"):
        np.testing.assert_array_equal(table[column], length > 5)
    np.testing.assert_array_equal(table["reward/info.length"], 10 * length)
    np.testing.assert_array_equal(table["reward/info.parts.two"], -2 * length)
    np.testing.assert_array_equal(table["info/parts.two"], 2 * length)
    assert set(table["info_last/parts.two"]) == {2}


def test_a_term_reads_arrays_and_defaults_in_workers_too():
    agent = fit(on_walk("DQN", reward=far, num_envs=2, env_workers=2))
    t = stored(agent)
    assert torch.equal(t.reward, 3 - t.next_obs[:, 0])
    assert "success" in agent.session.episodes.columns


@pytest.mark.parametrize("true_reward", ["success", "info.push - env", far])
def test_scores_are_a_plain_loops_in_the_true_reward(true_reward):
    pay = {
        "success": lambda _, info: info.get("is_success", 0),
        "info.push - env": lambda reward, info: info["push"] - reward,
        far: lambda _, info: 3 - info["place"][0],
    }[true_reward]
    agent = fit(on_walk("PPO", true_reward=true_reward, eval_every=64))
    np.testing.assert_allclose(agent.score(9)[0], plain_loop(Walk(), agent, 9, pay), rtol=1e-5)
    assert agent.session.best.scores[-1] == [pytest.approx(agent.score(10, 10**6).mean())]


@pytest.mark.parametrize(
    "use", [{"reward": "info.lenght"}, {"log_info": "lenght"}, {"true_reward": "info.lenght"}]
)
def test_a_key_that_never_appears_lists_those_that_do(use):
    with pytest.raises(UsageError, match="held is_success, length, parts.*Did you mean 'length'"):
        fit(on_walk("PPO", **use, total_steps=10**6))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("info.word", "only numbers"),
        ("info.parts", "parts.two"),
        ("info.place", "has 2 numbers"),
        (lambda t: t.info["parts"], "parts.two"),
    ],
)
def test_what_is_no_number_is_named(reward, message):
    with pytest.raises(UsageError, match=message):
        fit(on_walk("DQN", reward=reward))


def test_success_needs_an_env_that_reports_it():
    with pytest.raises(UsageError, match="never had is_success or success.*held nothing"):
        fit(make("DQN", true_reward="success", total_steps=96))
    assert "success" not in fit(make("DQN", total_steps=96)).session.episodes.table()


@pytest.mark.parametrize("text", ["env - 0.5*info.a.b", 'info."fuel used"(-1.5) + info.py(0)'])
def test_info_survives_being_written_as_text(text):
    assert str(rewards.parse(text)) == text
    assert rewards.parse("info.a(2)") == rewards.info("a", 2) != rewards.info("a")


def test_success_is_shown_unasked_even_if_the_env_reports_it_late():
    class Late(gym.Wrapper):
        def step(self, action):
            *step, info = self.env.step(action)
            return *step, {"success": 1.0} if info.get("length") == 9 else {}

    logger = CSVLogger("logs")
    agent = on_walk("DQN", lambda: Late(Walk()), total_steps=320, eval_every=160)
    fit(agent, EpisodesCsv(), logger=logger)
    table = np.genfromtxt(Path(logger.log_dir, "episodes.csv"), delimiter=",", names=True)
    np.testing.assert_array_equal(table["success"], table["length"] == 9)
    assert table["success"].any()
    header = Path(logger.log_dir, "metrics.csv").read_text().splitlines()[0].split(",")
    assert {"episode/success", "eval/success"} <= set(header)


def test_the_envs_threshold_is_only_for_its_own_reward():
    with pytest.raises(UsageError, match="doesn't apply to the true reward 2\\*env"):
        fit(make("DQN", true_reward="2*env"), StopWhenSolved())
    for true_reward, is_solved in (("info.parts.two", True), ("success", False)):
        solved = StopWhenSolved(3 if is_solved else None)
        fit(on_walk("PPO", reward="-env", true_reward=true_reward, eval_every=64), solved)
        assert (solved.solved_at != [None]) == is_solved


def test_it_resumes_and_loads():
    def build():
        return on_walk("DQN", reward=TEXT, true_reward=far, log_info="push")

    whole, parted = fit(build()), resumed(build)
    assert gap(whole, parted) == 0
    np.testing.assert_equal(whole.session.episodes.table(), parted.session.episodes.table())
    with pytest.raises(UsageError, match="give true_reward="):
        load("half.ckpt", env=Walk).score(1)
    assert load("half.ckpt", env=Walk, true_reward="info.length").reward == rewards.parse(TEXT)
    with pytest.raises(UsageError, match="true_reward was 'far'"):
        fit(on_walk("DQN", reward=TEXT, log_info="push"), resume="half.ckpt")


def test_the_command_line_sums_up_success(capsys):
    flags = "--total_steps 128 --media false --max_episode_steps 20 --log_info push,length"
    run(["train", "a2c", "users_envs:Walk-v0", *flags.split(), "--true_reward", "success"])
    (folder,) = Path("lightning_logs").glob("*/version_0")
    summary = json.loads((folder / "summary.json").read_text())
    assert 0 < summary["eval_success"][0] == summary["eval_return"][0] < 1
    assert f"success {summary['eval_success'][0]:.0%}" in capsys.readouterr().out


def test_an_audit_follows_the_true_reward():
    def falling(t):
        return (t.terminated & (t.reward == 0)).float()

    usual = study.audit("FrozenLake-v1", falling)
    upside_down = study.audit("FrozenLake-v1", falling, true_reward=falling)
    assert usual.true_return == 0 and not usual.keeps_optimum
    assert upside_down.true_return == upside_down.best_true_return == 1
    assert "reads `info`" in study.audit("FrozenLake-v1", "info.prob", "info.prob").method
