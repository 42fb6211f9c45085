import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from rl_lightning.cli import compare as command
from rl_lightning.cli.commands import run

ARTICLE = Path(__file__).parents[3] / "experiments/configs/article_pendulum.yaml"


def printed_config(capsys, *words):
    run(["compare", *map(str, words), "--print_config"])
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    "grid",
    [
        ["--grid", "lr=1e-3,3e-4", "hidden_sizes=[8],[4,4]"],
        ["--grid", "lr=1e-3,3e-4", "--grid=hidden_sizes=[8],[4,4]"],
        ["--grid", "{lr: [1e-3, 3e-4], hidden_sizes: [[8], [4, 4]]}"],
    ],
)
def test_each_way_to_write_a_grid(grid, capsys):
    settings = printed_config(capsys, "CartPole-v1", "--rewards", "-env", "-2*env", *grid)
    assert settings["grid"] == {"lr": [0.001, 0.0003], "hidden_sizes": [[8], [4, 4]]}
    assert settings["rewards"] == ["-env", "-2*env"]


def test_a_config_for_train_is_the_base(capsys):
    flags = ["--rewards", "env", "swing_up", "--total_steps", "1e3", "--grid", "lr=0.1,0.2"]
    settings = printed_config(capsys, "--config", ARTICLE, *flags)
    assert (settings["env"], settings["gamma"], settings["eval_every"]) == ("Pendulum-v1", 0.95, 40)
    assert not {"lr", "reward", "total_episodes"} & settings.keys()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--wrokers 3", "Did you mean '--workers'"),
        ("--reward env", "--rewards"),
        ("--stop_when_solved true", "whole budget"),
        ("--trainer.max_time 00:00:01:00", "whole budget"),
        ("--algorithm ppo --n_step 2", "no flag --n_step"),
        ("--grid gama=0.9,0.99", "Did you mean 'gamma'"),
        ("--grid gamma", "name=A,B"),
        ("--grid lr=1 lr=2", "twice"),
        ("--grid", "needs a value"),
        ("--media maybe", "true or false"),
        ("--resume nowhere", "no study folder"),
        ("--scheduler nonsense://127.0.0.1:1", "can't reach a Dask scheduler"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(flags, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run(["compare", "CartPole-v1", "--rewards", "env", "pole_angle", *flags.split()])
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_failed_study_resumes_from_another_folder(capsys, tmp_path, monkeypatch):
    # Threads start sooner than processes, which have a test of their own.
    monkeypatch.setattr(command, "choose_executor", lambda *_, **__: ThreadPoolExecutor(1))
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("def mine(t): return t.reward / 0")
    flags = "--seeds 2 --total_steps 64 --max_episode_steps 8 --final_episodes 2 --media false"
    with pytest.raises(SystemExit, match="1"):
        run(["compare", "CartPole-v1", "--rewards", "env", "mine.py:mine", *flags.split()])
    assert "--resume lightning_logs/compare_CartPole-v1/version_0" in capsys.readouterr().err

    Path("mine.py").write_text("def mine(t): return t.reward / 2")
    monkeypatch.chdir("lightning_logs/compare_CartPole-v1/version_0")
    run(["compare", "--resume", "."])
    output = capsys.readouterr()
    assert "Training 1 of 2 arms" in output.err and "no clear difference" in output.out
    arms = json.loads(Path("study.json").read_text())["arms"]
    assert [(arm["reward"], arm["scale"]) for arm in arms] == [("env", 1), ("mine.py:mine", 0.5)]
    assert not Path("media").exists()
