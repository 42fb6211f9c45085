"""These need a CUDA GPU. `benchmarks/gpu.sh` runs them."""

import os
import subprocess
import sys

import pytest
import torch
from support import EVERY_ALGORITHM, fit, gap, make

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
