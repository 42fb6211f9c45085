"""Kill runs at random moments, resume each, and compare it with a run that was left alone.

python benchmarks/kills.py [--kills 30] [any flags of `rl-lightning train dqn CartPole-v1`]
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TRAIN = [sys.executable, "-m", "rl_lightning", "train", "dqn", "CartPole-v1"]
FLAGS = [
    "--total_steps=3000",
    "--stop_when_solved=false",
    "--media=false",
    "--checkpoint_seconds=0.1",
]


def start(log_dir, flags=()):
    """A run in progress, and its folder, as soon as that exists."""
    command = [*TRAIN, *FLAGS, *flags, "--log_dir", str(log_dir)]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    folder = Path(log_dir, "dqn_CartPole-v1/version_0")
    wait_for(folder, process)
    return process, folder


def wait_for(path, process):
    while not path.exists():
        if process.poll() is not None:
            raise RuntimeError(process.stderr.read())
        time.sleep(0.005)


def resume(folder):
    subprocess.run([*TRAIN, "--resume", str(folder)], check=True, capture_output=True)


def outcome(folder):
    """All that must not depend on whether a run was interrupted."""
    files = [
        torch.load(folder / f"checkpoints/{n}.ckpt", weights_only=True) for n in ("last", "best")
    ]
    weights = [{k: x.tolist() for k, x in file["state_dict"].items()} for file in files]
    events = EventAccumulator(str(folder)).Reload()
    curves = [
        [(p.step, p.value) for p in events.Scalars(t)] for t in ("episode/return", "eval/return")
    ]
    return {"weights": weights, "episodes": (folder / "episodes.csv").read_text(), "curves": curves}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    args, flags = parser.parse_known_args()
    rng, exact = random.Random(0), 0
    with tempfile.TemporaryDirectory() as root:
        process, folder = start(Path(root, "whole"), flags)
        began = time.perf_counter()
        wait_for(folder / "summary.json", process)
        seconds = time.perf_counter() - began
        process.communicate()
        expected = outcome(folder)
        for kill in range(args.kills):
            process, folder = start(Path(root, str(kill)), flags)
            time.sleep(delay := rng.uniform(0, seconds))
            process.send_signal(signal.SIGKILL)
            process.communicate()
            stage = "after" if (folder / "checkpoints/last.ckpt").exists() else "before"
            resume(folder)
            wrong = [part for part, value in outcome(folder).items() if value != expected[part]]
            exact += not wrong
            print(
                f"killed at {delay:.2f} s, {stage} the first checkpoint: {wrong or 'exact'}",
                flush=True,
            )
    print(f"{exact} of {args.kills} resumed exactly")
    sys.exit(exact != args.kills)


if __name__ == "__main__":
    main()
