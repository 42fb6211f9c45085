"""No run's files are replaced by worse ones, and no setting quietly becomes something else."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import After, Scripted, fit, gap, make, scripted

from rl_lightning import DQN, files, load, main
from rl_lightning.callbacks import Checkpoints
from rl_lightning.cli.commands import run
from rl_lightning.core import checkpoint
from rl_lightning.study import compare
from rl_lightning.types import UsageError

TRAIN = [
    "train",
    "dqn",
    "CartPole-v1",
    "--media",
    "false",
    "--hidden_sizes",
    "[8]",
    "--eval_every",
    "50",
]
RUN = Path("lightning_logs/dqn_CartPole-v1/version_0")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.*") if path.name != ".lock"}


def test_a_folder_whose_run_is_going_is_refused_and_that_run_is_unharmed(capsys, monkeypatch):
    def intrude(_):
        before = contents(RUN)
        with pytest.raises(SystemExit):
            run([*TRAIN, "--resume", str(RUN)])
        with pytest.raises(UsageError, match="still going"):
            fit(make("DQN"), Checkpoints(RUN / "checkpoints"))
        assert contents(RUN) == before

    monkeypatch.setattr(sys, "argv", [f"{RUN.parent.name}.py", "--total_steps=96", "--media=false"])
    assert main(DQN, env="CartPole-v1", callbacks=[After(2, intrude)]).env_steps == 96
    assert "in use by a run that is still going" in capsys.readouterr().err
    run([*TRAIN[:3], "--resume", str(RUN)])


def test_a_study_that_is_going_is_refused():
    with files.only_writer(Path("study")), pytest.raises(UsageError, match="still going"):
        compare("CartPole-v1", ["env", "env"], log_dir="study", resume=True)


def test_a_run_whose_last_checkpoint_was_deleted_is_not_started_again_over_its_results(capsys):
    run([*TRAIN, "--total_steps", "100"])
    (RUN / "checkpoints/last.ckpt").unlink()
    (RUN / "summary.json").unlink()
    before = contents(RUN)
    with pytest.raises(SystemExit):
        run([*TRAIN, "--resume", str(RUN)])
    assert "last.ckpt is gone" in capsys.readouterr().err and contents(RUN) == before


def test_a_best_policy_found_after_the_last_checkpoint_survives_a_resume():
    def build(steps):
        env = scripted(lambda _, action: {"reward": float(action), "terminated": True})
        agent = make("DQN", env=env, total_steps=steps, eval_every=32, lr=0.02)
        agent.q[-1].bias.data[0] = 3
        return agent

    fit(build(32), Checkpoints("."))
    shutil.copy("last.ckpt", "early.ckpt")
    assert load("best.ckpt", env=build(1).task.source).score(1) == 0
    good = fit(build(640), Checkpoints("."), resume="last.ckpt").best()
    shutil.copy("early.ckpt", "last.ckpt")  # as a kill would have left them
    assert (
        good.score(1) == 1
        and gap(fit(build(64), Checkpoints("."), resume="last.ckpt").best(), good) == 0
    )
    assert gap(load("best.ckpt"), good) == 0


def test_another_runs_checkpoints_are_renamed_and_ones_own_are_replaced():
    agent = fit(make("DQN", total_steps=64), Checkpoints("kept"))
    agent.total_steps = 96
    fit(agent, Checkpoints("kept"))
    fit(make("DQN", total_steps=128), Checkpoints("kept"), resume="kept/last.ckpt")
    fit(make("DQN", total_steps=32), Checkpoints("kept"))
    steps = {path.stem: load(path).env_steps for path in Path("kept").glob("*.ckpt")}
    assert steps == {"best": 32, "last": 32, "best-v1": 128, "last-v1": 128}


def test_damage_anywhere_in_a_checkpoint_is_refused_or_harmless():
    torch.serialization.set_crc32_options(False)
    try:
        agent = fit(make("DQN", hidden_sizes=[64, 64], total_steps=320), Checkpoints("."))
    finally:
        torch.serialization.set_crc32_options(True)
    whole, rng, refused = Path("last.ckpt").read_bytes(), random.Random(0), 0
    assert gap(load("last.ckpt"), agent) == 0
    for size in [4_096, 1] * 20:
        data, start = bytearray(whole), rng.randrange(len(whole) - size)
        data[start : start + size] = bytes(x ^ 1 if size == 1 else 0 for x in data[start:][:size])
        Path("bad.ckpt").write_bytes(data)
        try:
            damaged = checkpoint.read("bad.ckpt")
        except UsageError as error:
            refused += "damaged" in str(error)
        else:  # it fell on padding, or on zeros
            assert repr(damaged) == repr(checkpoint.read("last.ckpt"))
    assert refused > 30


class Holder(Scripted):
    def __init__(self, data):
        super().__init__(lambda *_: {})
        self.data = data


@pytest.fixture
def holder():
    gym.register("Holder-v0", Holder, max_episode_steps=5)
    yield "Holder-v0"
    del gym.registry["Holder-v0"]


@pytest.mark.parametrize(
    "data",
    [
        np.arange(6, dtype=np.int16).reshape(2, 3).T,
        np.array(["up", "down"]),
        np.float32(0.1),
        (1, [2, (3,)]),
        {"inner": {1: np.ones(2)}},
        Path("prices.csv"),
        torch.ones(2, dtype=torch.float64),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_in_env_kwargs_comes_back_as_it_was(data, holder):
    agent = make("DQN", env=holder, env_kwargs={"data": data}, total_steps=32)
    fit(agent).trainer.save_checkpoint("last.ckpt")
    assert repr(load("last.ckpt").task.make().unwrapped.data) == repr(data)


@pytest.mark.parametrize("data", [np.zeros(10**6), np.array([None]), {1, 2}, {(0, 1): 2}], ids=type)
def test_data_that_a_checkpoint_cant_hold_is_asked_for(data, holder):
    agent = make("DQN", env=holder, env_kwargs={"data": data}, total_steps=32)
    fit(agent).trainer.save_checkpoint("last.ckpt")
    assert Path("last.ckpt").stat().st_size < 100_000
    with pytest.raises(UsageError, match="env_kwargs"):
        load("last.ckpt").score(1)
    assert load("last.ckpt", env_kwargs={"data": data}).score(1) == 0


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"env_kwargs": {"data": np.ones(2)}}, "env_kwargs.data"),
        ({"env_kwargs": {"data": (1, 2)}}, "env_kwargs.data"),
        ({"reward": lambda t: -t.reward}, "reward"),
        ({"optimizer": torch.optim.SGD}, "optimizer"),
    ],
)
def test_a_config_never_puts_something_else_in_a_python_objects_place(given, named, holder, capsys):
    given = {"env": holder, "env_kwargs": {"data": 0}, "media": False} | given
    main(DQN, argv=["--total_steps", "32"], **given)
    (folder,) = Path("lightning_logs").glob("*/version_0")
    resumed = main(DQN, argv=["--resume", str(folder), "--total_steps", "64"], **given)
    assert repr(resumed.task.kwargs) == repr(given["env_kwargs"]) and resumed.env_steps == 64
    with pytest.raises(SystemExit):
        run(["train", "dqn", holder, "--config", str(folder / "config.yaml")])
    assert f"{named} was a Python object" in capsys.readouterr().err


def test_seeds_that_cant_fit_are_refused_before_any_network_is_built(monkeypatch):
    monkeypatch.setattr(DQN, "build_networks", lambda *_: pytest.fail("it built them"))
    with pytest.raises(UsageError, match="GiB"):
        DQN("CartPole-v1", seeds=20_000, buffer_size=10**7)


PEAKS = r"""
import gymnasium as gym, numpy as np, re
from support import fit
from rl_lightning import DQN
from rl_lightning.callbacks import Checkpoints
from rl_lightning.engine.compiler.accelerate import without_compiler

class Wide(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (10_000,)), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return np.ones(10_000, np.float32), {}
    def step(self, action): return np.ones(10_000, np.float32), 1.0, False, False, {}

def build(steps):  # a recording holds all that one block makes, so its batch is small
    return DQN(Wide, max_episode_steps=300, hidden_sizes=[1], buffer_size=5_500, total_steps=steps,
               learning_starts=10**6, updates_per_block=1, batch_size=8, eval_every=0, compile=True)

def rise(work):
    status = lambda key: int(re.search(key + r":\s+(\d+)", open("/proc/self/status").read())[1])
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    with without_compiler():
        work()
    print((status("VmHWM") - before) // 1024)

rise(lambda: fit(build(32)))
agent = build(5_000)
rise(lambda: fit(agent, Checkpoints(".")))
agent.total_steps += 64
rise(lambda: fit(agent))
rise(lambda: fit(build(5_064), resume="last.ckpt"))
rise(lambda: agent.score(50))
"""


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="it reads Linux's /proc")
def test_compiling_saving_resuming_and_scoring_make_no_second_copy_of_the_steps():
    tests = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})"
    result = subprocess.run([sys.executable, "-c", tests + PEAKS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    _, trained, again, resumed, scored = map(int, result.stdout.split())
    assert (
        380 < trained < 600 and again < 200 and resumed < 600 and scored < 100
    )  # 5,000 steps: 380 MB
