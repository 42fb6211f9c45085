"""These need a CUDA GPU. `benchmarks/gpu.sh` runs them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import EVERY_ALGORITHM, REPLAY, After, fit, gap, in_units, make, on_walk
from users_envs import Cells, Pick, Puck, pier

from rl_lightning import DQN, PerSeed, study

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_graphed_equals_eager(name, seeds):
    settings = {"seeds": seeds, "total_steps": 160, "tensor_env": seeds > 1, "eval_every": 100}
    eager, graphed = (
        fit(make(name, compile=c, **settings), accelerator="gpu") for c in (False, True)
    )
    assert not graphed.session.engine.refused
    assert gap(eager, graphed) < 1e-4


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO"])
def test_units_change_no_action_of_a_graphed_run(name):
    runs = []
    for powers in (np.zeros(7), np.random.default_rng(0).integers(-20, 20, 7)):
        taken, factors = [], np.float32(2.0**powers)
        env = in_units(EVERY_ALGORITHM[name][1], factors, float(factors[-1]), taken)
        agent = make(name, env=env, seeds=2, total_steps=192, max_episode_steps=30, compile=True)
        assert not fit(agent, accelerator="gpu").session.engine.refused
        runs.append(taken)
    np.testing.assert_allclose(*runs, atol=1e-4)


@pytest.mark.parametrize("name", ["DQN", "PPO"])
@pytest.mark.parametrize("env", [Puck, Cells, Pick])
def test_a_users_tensor_env_and_masks_are_graphed(name, env):
    eager, graphed = (
        fit(on_walk(name, env, seeds=3, eval_every=64, compile=c), accelerator="gpu")
        for c in (False, True)
    )
    assert not graphed.session.engine.refused and gap(eager, graphed) < 1e-4
    assert graphed.score(4).shape == (3, 4)


def test_a_weight_for_each_seed_is_graphed():
    settings = {"reward": "env + PerSeed(0, 5)*pole_angle", "seeds": 2, "tensor_env": True}
    eager, graphed = (
        fit(make("DQN", compile=c, total_steps=160, **settings), accelerator="gpu")
        for c in (False, True)
    )
    assert not graphed.session.engine.refused and gap(eager, graphed) < 1e-4


def test_an_audit_searches_there():
    result = study.audit(pier, "env + info.near", total_steps=4_096, accelerator="gpu")
    assert result.culprit == "info.near"


def test_a_draw_on_the_cpu_is_not_frozen_into_a_graph():
    class Coin(DQN):
        def act(self, obs, explore):
            return self.q(obs).argmax(-1) * 0 + (torch.rand(()) < 0.5)

    agent = Coin("CartPole-v1", total_steps=64, **REPLAY | {"compile": True})
    assert "not on the GPU" in fit(agent, accelerator="gpu").session.engine.refused["acting"]


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO"])
def test_settings_that_differ_by_seed_are_graphed(name):
    settings = {"lr": PerSeed(1e-2, 1e-3), "gamma": PerSeed(0.9, 0.5), "seeds": 2}
    settings |= {"lr_final_factor": PerSeed(0, 0.5), "total_steps": 256, "tensor_env": True}
    eager, graphed = (
        fit(make(name, compile=c, **settings), accelerator="gpu") for c in (False, True)
    )
    assert not graphed.session.engine.refused and gap(eager, graphed) < 1e-3


def test_graphs_outlive_one_that_is_captured_again():
    def change(agent):
        agent.trainer.optimizers[0].param_groups[0]["betas"] = (0.8, 0.999)
        torch.cuda.empty_cache()

    settings = {"hidden_sizes": [32, 32], "total_steps": 320, "eval_every": 64}
    eager, graphed = (
        fit(make("DQN", compile=c, **settings), After(3, change), accelerator="gpu")
        for c in (False, True)
    )
    assert not graphed.session.engine.refused and gap(eager, graphed) < 1e-4


@pytest.mark.parametrize("name", ["DQN", "QRDQN", "SAC", "PPO"])
def test_collecting_and_updating_never_wait_for_the_gpu(name):
    class Strict(EVERY_ALGORITHM[name][0]):
        def on_train_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("error" if 3 <= self.global_step < 8 else "default")

    _, env, settings = EVERY_ALGORITHM[name]
    try:
        agent = fit(
            Strict(env, seeds=2, total_steps=320, **settings | {"compile": True}), accelerator="gpu"
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert agent.env_steps == 320 and agent.session.plan.tensor_env


def test_a_gpu_checkpoint_opens_and_resumes_on_a_cpu():
    def run(*words, **env):
        command = [sys.executable, "-m", "rl_lightning", *words]
        return subprocess.run(
            command, env=os.environ | env, check=True, capture_output=True, text=True
        )

    train, folder = ("train", "dqn", "CartPole-v1"), "lightning_logs/dqn_CartPole-v1/version_0"
    run(*train, "--accelerator", "gpu", "--total_steps", "500", "--media", "false")
    assert "true return" in run("evaluate", folder, CUDA_VISIBLE_DEVICES="").stdout
    more = ("--resume", folder, "--accelerator", "cpu", "--total_steps", "1600")
    assert (
        "1,600" in run(*train, *more, "--stop_when_solved", "false", CUDA_VISIBLE_DEVICES="").stdout
    )
