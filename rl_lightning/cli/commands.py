"""`rl-lightning COMMAND`. Nothing heavy is imported until a command has been chosen."""

import argparse
import sys
from collections.abc import Sequence

from rl_lightning import import_part

COMMANDS = {
    "train": ("train", "train an algorithm on an environment"),
    "evaluate": ("playback", "score a checkpoint in real Gymnasium"),
    "record": ("playback", "make GIFs and plots of a checkpoint"),
    "export": ("playback", "write a checkpoint's policy as ONNX"),
    "compare": ("compare", "find out which reward learns faster"),
    "audit": ("audit", "find out whether a reward can be exploited, and by which term"),
    "tune": ("tune", "search settings and reward weights, and confirm the winner"),
}


def run(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="rl-lightning",
        description="Reinforcement learning in PyTorch Lightning.",
        epilog="Start with: rl-lightning train dqn Pendulum-v1. Each command has its own --help.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    module = import_part(f"cli.{COMMANDS[name][0]}")
    getattr(module, name)(argv[1:])
