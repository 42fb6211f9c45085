import json

import pytest
from PIL import Image

from rl_lightning.cli.commands import run

USER_FILE = """
import gymnasium as gym

def make_env(slippery=True):
    return gym.make("FrozenLake-v1", is_slippery=slippery)

def alive(t):
    return t.reward * 0 + 1

def wide(t):
    return t.reward[:, None]
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_user_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(USER_FILE)


def test_a_users_env_and_reward(tmp_path, capsys):
    flags = ["--reward", "env + 0.1*my.py:alive", "--env_kwargs.slippery", "false"]
    run(["audit", "my.py:make_env", *flags, "--max_episode_steps", "30", "--log_dir", "out"])
    folder = tmp_path / "out/audit_make_env/version_0"
    saved = json.loads((folder / "audit.json").read_text(), parse_constant=pytest.fail)
    assert (saved["true_return"], saved["best_true_return"]) == (0, 1)
    assert (saved["policy"]["steps"], saved["best_policy"]["steps"]) == (30, 6)
    assert "never finishes" in capsys.readouterr().out
    for name in ("reward", "value", "policy"):
        with Image.open(folder / f"media/{name}.png") as image:
            assert image.size == (900, 660)


def test_an_env_without_a_model_is_searched(tmp_path, capsys):
    words = [
        "audit",
        "CartPole-v1",
        "--reward",
        "-env",
        "--total_steps",
        "4096",
        "--media",
        "false",
    ]
    with pytest.raises(SystemExit, match="3"):
        run([*words, "--max_episode_steps", "100", "--fail_on", "inconclusive", "exploited"])
    folder = tmp_path / "lightning_logs/audit_CartPole-v1/version_0"
    assert json.loads((folder / "audit.json").read_text())["status"] == "exploited"
    printed = capsys.readouterr()
    assert "pays for ending early" in printed.out and "rewards with PPO" in printed.err


def test_a_sound_reward_passes_under_ci(capsys):
    run(["audit", "CartPole-v1", "--reward", "env + pole_potential", "--fail_on", "exploited"])
    assert "Sound. The reward is env + potentials" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([], "env"),
        (["CartPole-v1", "--gamma", "1.5"], "gamma must be a number from 0 to 1"),
        (["CartPole-v1", "--reward", "car_energy"], "is for MountainCar"),
        (["CartPole-v1", "--reward", "my.py:wide"], "'wide' must return"),
        (["CartPole-v1", "--action_bins", "3"], "is for Box actions"),
        (["CartPole-v1", "--gama", "1"], "Did you mean '--gamma'"),
        (["CartPole-v1", "--fail_on", "true"], "fail_on takes 'exploited'"),
        (["CartPole-v1", "--checkpoints", "gone.ckpt"], "no checkpoint gone.ckpt"),
        (["CartPole-v1", "--algorithm", "ppx"], "is no algorithm"),
        (["Pendulum-v1", "--action_bins", "1"], "2 or more"),
    ],
)
def test_mistakes_get_one_line_and_no_folder(argv, words, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(["audit", *argv])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "lightning_logs").exists()
