import json
import os
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

from rl_lightning import DQN, load, rewards
from rl_lightning.study import compare
from rl_lightning.study.comparison.arms import Design
from rl_lightning.types import UsageError

TINY = {"total_steps": 200, "eval_every": 50, "eval_episodes": 2, "final_episodes": 3}
TINY |= {"hidden_sizes": [8], "compile": False}
QUICK = {"learning_starts": 10, "steps_per_block": 10, "updates_per_block": 4, "lr": 0.03, **TINY}


class Lever(gym.Env):
    """Five steps, each paying 1 for pulling the lever, and a little for a lucky start."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.random(1, np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action + 0.01 * self.obs[0]), False, False, {}


def run(arms, **settings):
    with ThreadPoolExecutor(2) as pool:
        settings = {"max_episode_steps": 5, "media": False, "seeds": 2, "executor": pool} | settings
        return compare(Lever, arms, **(TINY if "grid" in settings else QUICK) | settings)


def test_the_better_reward_wins_and_the_perverse_one_is_flagged(tmp_path):
    study = run(
        ["-env", " 2 * env"], seeds=5, seed=3, threshold=5, epsilon_steps=150, log_dir=tmp_path
    )
    bad, good = study.arms
    assert study.winner == " 2 * env"
    assert study.verdict == '"2 * env" learns faster than "-env" (5 seeds an arm).'
    assert (bad.misaligned, good.misaligned) == (True, False)
    assert good.final_return.value == pytest.approx(5, abs=0.05)  # true, where shaped is 10
    assert bad.final_return.value == pytest.approx(0, abs=0.05)
    assert good.outcome.final_returns == pytest.approx([x + 5 for x in bad.outcome.final_returns])
    assert (good.solved, bad.solved, bad.steps_to_solve.value) == (5, 0, None)
    assert good.outcome.steps == [0, 50, 100, 150, 200]
    assert good.outcome.episodes["env_steps"].max() == 200  # solving didn't stop it
    assert [set(arm.outcome.episodes["seed"]) for arm in study.arms] == [
        {*range(3, 8)},
        {*range(8, 13)},
    ]
    assert good.outcome.scale == pytest.approx(2 * bad.outcome.scale)
    assert bad.outcome.scale == pytest.approx(0.5, abs=0.1)
    assert study.pairs[0].probability_of_improvement.value == 1
    assert json.loads((tmp_path / "study.json").read_text())["winner"] == " 2 * env"
    assert load(tmp_path / "arms/2.ckpt").predict(np.array([0.5])) == 1


def test_an_arm_against_itself_has_no_winner():
    with ThreadPoolExecutor(1) as pool:
        settings = QUICK | {"max_episode_steps": 30, "seeds": 8, "executor": pool}
        study = compare("CartPole-v1", ["env", "env"], **settings)
    assert [arm.label for arm in study.arms] == ["env", "env #2"]
    assert not np.array_equal(*(arm.areas for arm in study.arms))
    assert study.winner is None and "no clear difference" in study.verdict


def test_a_grid_of_algorithms_with_one_seed_and_a_reward_object():
    bonus = rewards.env + 3 * rewards.term(lambda t: t.reward * 0 + 1)
    study = run([bonus], grid={"algorithm": ["dqn", "reinforce"]}, seeds=1)
    assert [arm.arm.algorithm.__name__ for arm in study.arms] == ["DQN", "REINFORCE"]
    assert study.arms[1].label == "env + 3*lambda (algorithm=reinforce)"
    assert study.arms[1].terms[1].late == 15
    assert study.arms[0].area.low is None
    assert "no clear difference" in study.verdict and "at least 4" in study.verdict
    assert "Steps to solve" not in str(study)  # there is no threshold


def test_resume_keeps_finished_arms_retries_failed_ones_and_refuses_changes(tmp_path):
    file, folder = tmp_path / "my rewards.py", tmp_path / "study"
    source = "def fine(t): return {} * t.reward\ndef shaky(t): return t.reward / {}\n"
    file.write_text(source.format(1, 0))
    arms = [f"{file}:shaky", f"{file}:fine", "env"]
    first = run(arms, log_dir=folder)
    assert [arm.label for arm in first.arms] == arms[1:]
    assert "'shaky' is not finite at step 1" in first.failed[0].error
    assert "leaves out 1 that failed" in first.verdict

    file.write_text(source.format(1, 1))
    written = (folder / "arms/2.json").stat().st_mtime_ns
    second = run(arms, log_dir=folder, resume=True)
    assert not second.failed and (folder / "arms/2.json").stat().st_mtime_ns == written
    assert second.arms[1].outcome.curves == first.arms[0].outcome.curves
    assert second.arms[1].terms == first.arms[0].terms

    with pytest.raises(UsageError, match="gamma was 0.99 and is now 0.5"):
        run(arms, log_dir=folder, resume=True, gamma=0.5)
    with pytest.raises(UsageError, match="holds a study already"):
        run(arms, log_dir=folder)
    file.write_text(source.format(2, 1))
    with pytest.raises(UsageError, match="fine' has changed"):
        run(arms, log_dir=folder, resume=True)
    (folder / "arms/1.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(UsageError, match="can't read the files of arm 1"):
        run(arms, log_dir=folder, resume=True)


def test_a_process_that_dies_costs_only_its_own_arm():
    parent = os.getpid()

    def fatal(t):
        if os.getpid() != parent:
            os._exit(9)
        return t.reward

    gym.register("OnlyHere-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=9)
    try:
        study = compare("OnlyHere-v0", [fatal, "env"], seeds=1, workers=1, **QUICK)
    finally:
        del gym.registry["OnlyHere-v0"]
    assert "the worker process died" in study.failed[0].error
    assert study.arms[0].outcome.episodes["length"].max() == 9
    assert study.winner is None and study.verdict == "No verdict: 1 of 2 arms failed."


def test_every_arm_has_the_class_defaults_and_the_same_base():
    plain, shaped = (arm.settings for arm in Design("Pendulum-v1", ["env", "swing_up"]).arms)
    assert {name for name in plain if plain[name] != shaped[name]} == {"reward", "seed"}
    assert (plain["action_bins"], plain["eval_every"], plain["epsilon_steps"]) == (5, 1200, "auto")


@pytest.mark.parametrize(
    ("arms", "settings", "message"),
    [
        ("env", {}, "must be a list"),
        (["env"], {}, "from 2 to 64 arms"),
        (["env", "car_energy"], {}, "is for MountainCar"),
        (["env", "env"], {"eval_every": 0}, "eval_every must be"),
        (["env", "env"], {"total_episodes": 5}, "not total_episodes"),
        (["env", "env"], {"gama": 0.9}, "DQN has no setting 'gama'"),
        (["env", "env"], {"workers": 0}, "workers must be"),
        (["env", "env"], {"workers": 1, "scheduler": "127.0.0.1:1"}, "give only one"),
        (["env", "env"], {"buffer_size": 10**12}, "GiB"),
        (["env"], {"grid": {"gamma": [0.9, 2]}}, "gamma must be"),
        (["env"], {"grid": {"gamma": 0.9}}, "must be a list of values"),
        (["env"], {"grid": {"total_steps": [10, 20]}}, "same for every arm"),
        (["env"], {"grid": {"lr": [1, 2]}, "lr": 3}, "both set and in the grid"),
        (["env"], {"grid": {"algorithm": ["dqn", "ppo"]}, "n_step": 2}, "PPO has no setting"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_anything_is_written(
    arms, settings, message, tmp_path
):
    with pytest.raises(UsageError, match=message):
        compare("CartPole-v1", arms, log_dir=tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_an_arm_has_the_env_that_its_algorithm_makes():
    class Hurried(DQN):
        def __init__(self, env, **kwargs):
            super().__init__(env, max_episode_steps=7, **kwargs)

    design = Design("CartPole-v1", ["env", "-env"], algorithm=Hurried, seeds=1)
    assert [arm.build().task.time_limit for arm in design.arms] == [7, 7]
