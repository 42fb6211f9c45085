"""Real signals to real processes. `benchmarks/kills.py` does the same thirty times."""

import signal
import time

import kills
import pytest

from rl_lightning.cli.commands import run

SMALL = ["--hidden_sizes=[16]", "--updates_per_block=20"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    process, folder = kills.start(tmp_path_factory.mktemp("whole"), SMALL)
    process.communicate()
    return kills.outcome(folder)


@pytest.mark.parametrize(
    ("number", "after"),
    [
        (signal.SIGINT, "checkpoints/last.ckpt"),
        (signal.SIGTERM, "checkpoints/last.ckpt"),
        (signal.SIGKILL, "checkpoints/last.ckpt"),
        (signal.SIGKILL, "config.yaml"),
    ],
)
def test_an_interrupted_run_resumes_exactly(number, after, undisturbed, tmp_path):
    process, folder = kills.start(tmp_path, SMALL)
    kills.wait_for(folder / after, process)
    time.sleep(0.05 if "last" in after else 0)
    process.send_signal(number)
    said = process.communicate()[1]
    assert not (folder / "summary.json").exists() and "Traceback" not in said
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert f"rl-lightning train dqn CartPole-v1 --resume {folder}" in said
    time.sleep(1)  # as starting Python would: TensorBoard orders its files by their whole seconds
    run(["train", "dqn", "CartPole-v1", "--resume", str(folder)])
    assert kills.outcome(folder) == undisturbed
