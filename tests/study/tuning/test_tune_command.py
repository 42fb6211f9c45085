import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rl_lightning import load
from rl_lightning.cli.commands import run
from rl_lightning.core import config
from rl_lightning.study.tuning import tuner

QUICK = "--seeds 1 --total_steps 64 --max_episode_steps 8 --final_episodes 2 --confirm_seeds 4"
QUICK = [*QUICK.split(), "--compile", "false", "--trial_episodes", "2"]
MINE = """
from rl_lightning import rewards

def calm(t):
    return -t.obs[..., 2].abs()

both = rewards.env + rewards.term(calm)
"""


@pytest.fixture
def in_threads(monkeypatch):
    monkeypatch.setattr(tuner, "choose_executor", lambda *_, **__: ThreadPoolExecutor(1))


def printed(capsys, *words):
    run(["tune", *words, "--print_config"])
    return config.value(capsys.readouterr().out)


def test_train_runs_its_best_config_from_any_folder(in_threads, tmp_path, monkeypatch):
    Path("mine.py").write_text(MINE)
    search = ["--search", "weight.calm=0..1", "n_step=1,3", "batch_size=8..32", "--trials", "2"]
    reward = ["--reward", "env + 5*mine.py:calm", "--audit", "false"]
    run(["tune", "dqn", "Pendulum-v1", *reward, *search, *QUICK])
    folder = tmp_path / "lightning_logs/tune_dqn_Pendulum-v1/version_0"
    best = json.loads((folder / "tune.json").read_bytes())["best"]
    monkeypatch.chdir(folder)
    run(["train", "--config", "best.yaml", "--media", "false"])
    agent = load("lightning_logs/dqn_Pendulum-v1/version_0/checkpoints/last.ckpt")
    assert str(agent.reward) == f"env + {best['weight.calm']}*calm"
    assert (agent.n_step, agent.batch_size, agent.env_steps) == (
        best["n_step"],
        best["batch_size"],
        75,
    )
    run(["tune", "--resume", ".", "--trials", "3"])
    assert len(json.loads(Path("tune.json").read_bytes())["trials"]) == 3


def test_it_starts_from_what_train_would_run(capsys):
    settings = printed(capsys, "dqn", "CartPole-v1", "--gamma", "0.9")
    assert (settings["activation"], settings["reward"], settings["lr"]) == ("relu", "env", 2e-3)
    assert [word.split("=")[0] for word in settings["search"]] == ["lr", "epsilon_end", "tau"]
    run(["train", "ppo", "Acrobot-v1", "--clip", "0.1", "--print_config"])
    Path("train.yaml").write_text(capsys.readouterr().out)
    settings = printed(capsys, "--config", "train.yaml")
    assert settings["clip"] == 0.1 and "seeds" not in settings


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--search lr", "takes NAME=A..B"),
        ("--search lr=1e-3..", "a range of two numbers"),
        ("--search lr=1e-2..1e-3", "is empty"),
        ("--search lr=1e-3,1e-2 lr=1,2", "twice"),
        ("--search gamma=0.9..1.1", "gamma must be a number from 0 to 1"),
        ("--search learning_rate=0.1..1", "no setting 'learning_rate'"),
        ("--search weight.calm=0..1 --reward mine.py:both", "name each term in the reward"),
        ("--resume nowhere", "no config.yaml"),
        ("--progress maybe", "progress must be"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(flags, words, capsys):
    Path("mine.py").write_text(MINE)
    with pytest.raises(SystemExit, match="2"):
        run(["tune", "dqn", "CartPole-v1", *flags.split()])
    error = capsys.readouterr().err
    assert words in error and error.count("\n") == 1 and not Path("lightning_logs").exists()


def test_without_optuna_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(SystemExit, match="2"):
        run(["tune", "dqn", "CartPole-v1"])
    assert "pip install optuna" in capsys.readouterr().err


@pytest.mark.slow
def test_a_kill_loses_no_finished_trial(in_threads):
    words = ["tune", "a2c", "CartPole-v1", "--trials", "200", "--workers", "1", *QUICK]
    process = subprocess.Popen([sys.executable, "-m", "rl_lightning", *words])
    file = Path("lightning_logs/tune_a2c_CartPole-v1/version_0/search.json")
    try:
        while not (file.exists() and json.loads(file.read_bytes())["scores"].get("round 1")):
            assert process.poll() is None
            time.sleep(0.05)
    finally:
        process.kill()
        process.wait()
    before = json.loads(file.read_bytes())["scores"]
    assert not file.with_name("tune.json").exists()
    run(["tune", "--resume", str(file.parent), "--trials", "70"])
    after = json.loads(file.read_bytes())["scores"]
    assert all(own.items() <= after[stage].items() for stage, own in before.items())
