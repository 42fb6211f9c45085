"""A resume never mixes two versions of the user's code, and minds nothing else in their file."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import REPLAY, After, fit, make, scripted

from rl_lightning import algorithms
from rl_lightning.cli.commands import run
from rl_lightning.study import compare
from rl_lightning.types import UsageError

SOURCE = """
import dataclasses, functools, types
import gymnasium as gym, numpy as np, torch
from rl_lightning import DQN, rewards

CONFIG = {"edge": 2.0, "steps": 100}
ARGS = types.SimpleNamespace(wind=0.25, resume=False)
TABLE = np.array([1.0, 3.0])
UNUSED = 5

@dataclasses.dataclass
class Weights:
    alive: float = 1.5

WEIGHTS = Weights()

def beyond(x, cost=7.0):
    return cost * (x.abs() > CONFIG["edge"])

def scaled(factor):
    return lambda t: factor * sum(w * t.reward for w in [WEIGHTS.alive])

@rewards.term
def edge(t):
    'Stay near the middle.'
    position = t.next_obs[..., 0]  # of the cart
    return -beyond(position)

shaped = edge + rewards.term(scaled(0.125))

class Windy(gym.Wrapper):
    limit = 50

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs + ARGS.wind, reward * TABLE[action], *rest

    def render(self):
        return "a picture"

def make_env():
    return Windy(gym.make("CartPole-v1", max_episode_steps=11))

class Mine(DQN):
    @torch.no_grad()
    def next_value(self, batch):
        return 0.75 * super().next_value(batch)
"""
EDITS = {
    "-beyond(position)": ("beyond(position)", "the reward (edge)"),
    '"edge": 2.0': ('"edge": 2.2', "the reward (CONFIG['edge'])"),
    "cost=7.0": ("cost=70.0", "the reward (the defaults of beyond)"),
    "x.abs() >": ("x >", "the reward (beyond)"),
    "scaled(0.125)": ("scaled(0.25)", "the reward (factor)"),
    "alive: float = 1.5": ("alive: float = 2.5", "the reward (WEIGHTS.alive)"),
    "wind=0.25": ("wind=0.5", "the env (ARGS.wind)"),
    "[1.0, 3.0]": ("[1.0, 4.0]", "the env (TABLE)"),
    "obs + ARGS": ("obs - ARGS", "the env (Windy.step)"),
    "limit = 50": ("limit = 51", "the env (Windy.limit)"),
    "0.75 *": ("0.5 *", "the algorithm (Mine.next_value)"),
}
HARMLESS = {
    "Stay near the middle.": "Keep off the edges.",
    "  # of the cart": "\n\n",
    "position": "x",
    '"steps": 100': '"steps": 900',
    "resume=False": "resume=True",
    "UNUSED = 5": "UNUSED = 6\ndef another(t): return t.reward",
    '"a picture"': '"another"',
}


def build(steps, old="", new=""):
    assert old in SOURCE
    Path("mine.py").write_text(SOURCE.replace(old, new))
    cls = algorithms.find("mine.py:Mine")
    return cls("mine.py:make_env", reward="env + mine.py:shaped", total_steps=steps, **REPLAY)


@pytest.mark.parametrize("old", EDITS)
def test_an_edit_is_refused_by_name_until_it_is_accepted(old):
    fit(build(32)).trainer.save_checkpoint("last.ckpt")
    new, named = EDITS[old]
    with pytest.raises(UsageError, match="has been edited") as refusal:
        fit(build(64, old, new), resume="last.ckpt")
    assert named in str(refusal.value) and str(refusal.value).count(" (") == 2
    agent = build(64, old, new)
    agent.accept_edits = True
    assert fit(agent, resume="last.ckpt").env_steps == 64


@pytest.mark.parametrize("old", HARMLESS)
def test_what_changes_no_result_is_no_edit(old):
    fit(build(32)).trainer.save_checkpoint("last.ckpt")
    assert fit(build(64, old, HARMLESS[old]), resume="last.ckpt").env_steps == 64


def test_what_the_run_itself_changes_is_no_edit():
    weights, calls = {"alive": 1.0}, []
    env = scripted(lambda *_: calls.append(1) or {})
    settings = {"env": env, "reward": lambda t: weights["alive"] * t.reward}
    first = fit(
        make("DQN", total_steps=64, **settings), After(1, lambda _: weights.update(alive=0))
    )
    first.trainer.save_checkpoint("last.ckpt")
    assert fit(make("DQN", total_steps=96, **settings), resume="last.ckpt").env_steps == 96


def test_other_data_in_env_kwargs_is_an_edit():
    def make_env(prices):
        return scripted(lambda t, _: {"reward": prices[t]})()

    def agent(prices):
        return make("DQN", env=make_env, env_kwargs={"prices": prices}, total_steps=32)

    prices = np.arange(10.0**6)
    fit(agent(prices)).trainer.save_checkpoint("last.ckpt")
    fit(agent(prices.copy()), resume="last.ckpt")
    prices[-1] = 0
    with pytest.raises(UsageError, match="edited since the checkpoint: the env"):
        fit(agent(prices), resume="last.ckpt")


def test_the_command_line_refuses_an_edit_and_leaves_the_folder_alone(capsys):
    build(1)
    train = ["train", "mine.py:Mine", "mine.py:make_env"]
    run([*train, *["--reward", "mine.py:shaped", "--total_steps", "32", "--media", "false"]])
    (folder,) = Path("lightning_logs").glob("*/version_0")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    build(1, "wind=0.25", "wind=0.5")
    resume = [*train, "--resume", str(folder), "--total_steps", "64"]
    with pytest.raises(SystemExit):
        run(resume)
    assert "the env (ARGS.wind)" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in folder.rglob("*.*")}
    run([*resume, "--accept_edits", "true"])
    run(resume)


@pytest.mark.parametrize("old", ['"edge": 2.0', "wind=0.25", "0.75 *"])
def test_a_study_refuses_an_edit_to_an_arm_that_has_trained(old):
    def study(resume):
        settings = {"seeds": 1, "total_steps": 32, "final_episodes": 1, "eval_episodes": 1}
        settings |= {"algorithm": "mine.py:Mine", "log_dir": "study", "media": False}
        with ThreadPoolExecutor(1) as here:
            compare(
                "mine.py:make_env",
                ["env", "mine.py:shaped"],
                executor=here,
                resume=resume,
                **settings,
            )

    build(1)
    study(False)
    build(1, "UNUSED = 5", "UNUSED = 6")
    study(True)
    build(1, old, EDITS[old][0])
    with pytest.raises(UsageError, match="has been edited") as refusal:
        study(True)
    assert EDITS[old][1] in str(refusal.value)


def test_a_tangle_of_objects_and_one_that_raises_are_no_obstacle():
    class Cell:
        def __init__(self):
            self.near = []

    class Touchy(dict):
        def items(self):
            raise OSError

    cells, touchy = [Cell() for _ in range(40)], Touchy()
    for cell in cells:
        cell.near += cells

    def agent():
        return make("DQN", reward=lambda t: t.reward + len(cells) + len(touchy), total_steps=32)

    fit(agent()).trainer.save_checkpoint("last.ckpt")
    fit(agent(), resume="last.ckpt")
    cells[7].cost = 1
    with pytest.raises(UsageError, match=r"the reward \(cells\)"):
        fit(agent(), resume="last.ckpt")
