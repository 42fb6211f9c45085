"""Sampling, fine-tuning, resuming and exporting."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from support import EVERY_ALGORITHM, fit, gap, make, on_walk, stored
from users_envs import Pick, Walk

from rl_lightning import DQN, PPO, SAC, load, study
from rl_lightning.cli.commands import run
from rl_lightning.types import UsageError

MINE = """
import gymnasium as gym, torch
from rl_lightning import DQN

def network(inputs, outputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 7), torch.nn.Linear(7, outputs))

def optimizer(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.25)

class Mine(DQN):
    pass

if "Mine-v0" not in gym.registry:
    gym.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=9)
"""
QUICK = "--media false --stop_when_solved false --total_steps 64 --learning_starts 32"


def only_run():
    return max(
        Path("lightning_logs").resolve().glob("*/version_*"), key=lambda p: p.stat().st_ctime
    )


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_exploring_predictions_vary_and_change_nothing(name):
    agent = fit(on_walk(name))
    before, obs = agent.member(0), Walk().reset(seed=0)[0]
    torch.manual_seed(0)
    greedy, drawn = (
        {str(agent.predict(obs, explore=x)) for _ in range(200)} for x in (False, True)
    )
    assert len(greedy) == 1 < len(drawn) and gap(agent, before) == 0


@pytest.mark.parametrize("name", [*EVERY_ALGORITHM, "masked DQN", "masked PPO"])
def test_onnxruntime_takes_the_same_actions_for_any_batch(name):
    is_masked, rng = name.startswith("masked"), np.random.default_rng(0)
    agent = fit(on_walk(name.split()[1], Pick) if is_masked else make(name, total_steps=96))
    policy = agent.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for batch in (1, 33):
        given = {"obs": rng.normal(size=(batch, *policy.obs_shape)).astype(np.float32)}
        if is_masked:
            given["mask"] = np.eye(6, dtype=bool)[rng.integers(6, size=(2, batch))].any(0)
        expected = [agent.predict(*row) for row in zip(*given.values())]
        np.testing.assert_allclose(session.run(["action"], given)[0], expected, atol=1e-5)
        np.testing.assert_allclose(policy(*map(torch.tensor, given.values())), expected, atol=1e-5)


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_fine_tuning_starts_every_seed_from_the_checkpoints_policy(name):
    (old := fit(on_walk(name))).trainer.save_checkpoint("old.ckpt")
    own = {k: old.arguments[k] for k in ("env_kwargs", "max_episode_steps", "compile")}
    new = type(old).init_from("old.ckpt", Walk, reward="-1000*env", seeds=2, total_steps=64, **own)
    np.testing.assert_allclose(new.score(5), old.score(5).repeat(2, 0), rtol=1e-5)
    assert new.env_steps == 0 and new.hidden_sizes == (16,)
    assert fit(new).reward_scaling.scale.min() > 100 * old.reward_scaling.scale


def test_fine_tuning_doesnt_begin_at_random():
    old = fit(on_walk("DQN", total_steps=32, hold_steps=1, learning_starts=999))
    old.trainer.save_checkpoint("dqn.ckpt")
    new = fit(DQN.init_from("dqn.ckpt", Walk, reward="0*env", total_steps=320, compile=False))
    t = stored(new)
    assert (new(t.obs) == t.action).float().mean() > 0.8
    old = on_walk("SAC", total_steps=32, learning_starts=999)
    old.actor[-1].bias.data = torch.tensor([5.0, -5.0])
    fit(old).trainer.save_checkpoint("sac.ckpt")
    new = SAC.init_from("sac.ckpt", Walk, env_kwargs={"continuous": True}, total_steps=32)
    assert stored(fit(new)).action.min() > 0.9
    with pytest.raises(UsageError, match="trained with the observation_space"):
        DQN.init_from("dqn.ckpt", "CartPole-v1")
    with pytest.raises(UsageError, match="holds a DQN"):
        PPO.init_from("dqn.ckpt", Walk)


def test_the_command_line_fine_tunes_and_resumes_without_the_first_run():
    run(f"train dqn CartPole-v1 {QUICK} --hidden_sizes [9] --log_dir first".split())
    (first,) = Path("first").glob("*/version_0")
    old = load(first / "checkpoints/best.ckpt")
    changed = "--env_kwargs.sutton_barto_reward true --learning_starts 999"
    run(f"train dqn CartPole-v1 {QUICK} {changed} --init_from {first}".split())
    new = load(only_run() / "checkpoints/last.ckpt")
    assert torch.equal(new.q[0].weight, old.q[0].weight) and new.hparams.epsilon_start == 0.1
    design = study.comparison.arms.Design("CartPole-v1", ["env", "-env"], init_from=first, seeds=2)
    assert gap(design.arms[1].build().member(1), old, learnt_only=True) == 0
    shutil.rmtree("first")
    run(["train", "--resume", str(only_run()), "--total_steps", "128"])
    assert json.loads((only_run() / "summary.json").read_text())["env_steps"] >= 128


def test_files_of_the_current_folder_serve_and_a_run_resumes_by_its_folder(capsys, monkeypatch):
    Path("my_parts.py").write_text(MINE)
    parts = "--network my_parts.py:network --optimizer my_parts.py:optimizer"
    run(f"train my_parts.py:Mine my_parts:Mine-v0 {QUICK} {parts}".split())
    folder, file = only_run(), Path("my_parts.py").resolve()
    assert yaml.safe_load((folder / "config.yaml").read_text())["network"] == f"{file}:network"
    saved = torch.load(folder / "checkpoints/last.ckpt")
    assert saved["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.25
    assert saved["state_dict"]["q.0.weight"].shape == (7, 4)
    monkeypatch.chdir(folder)
    run(["train", "--resume", ".", "--total_steps", "128"])
    assert "128 steps" in capsys.readouterr().out
    export = ["export", ".", "--algorithm", f"{file}:Mine"]
    with pytest.raises(SystemExit):  # a checkpoint never runs what it names
        run(export)
    run([*export, "--network", f"{file}:network"])
    assert Path("policy.onnx").exists()
    file.write_text(MINE.replace("0.25", "0.5"))
    with pytest.raises(SystemExit):
        run(["train", "--resume", ".", "--total_steps", "192"])
    assert "edited since" in capsys.readouterr().err
