"""Reinforcement learning in PyTorch Lightning.

Names are imported on first use, so that `rl-lightning --help` doesn't wait for torch.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_lightning import rewards as rewards
    from rl_lightning.algorithms import A2C as A2C
    from rl_lightning.algorithms import DQN as DQN
    from rl_lightning.algorithms import PPO as PPO
    from rl_lightning.algorithms import PQN as PQN
    from rl_lightning.algorithms import QRDQN as QRDQN
    from rl_lightning.algorithms import REINFORCE as REINFORCE
    from rl_lightning.algorithms import SAC as SAC
    from rl_lightning.algorithms import TD3 as TD3
    from rl_lightning.algorithms import CrossQ as CrossQ
    from rl_lightning.algorithms import load as load
    from rl_lightning.cli.train import main as main
    from rl_lightning.per_seed import PerSeed as PerSeed
    from rl_lightning.types import EnvLike as EnvLike

_HOMES = {
    **dict.fromkeys(
        ["A2C", "CrossQ", "DQN", "PPO", "PQN", "QRDQN", "REINFORCE", "SAC", "TD3", "load"],
        "algorithms",
    ),
    "main": "cli.train",
    "PerSeed": "per_seed",
    "EnvLike": "types",
}
__all__ = [*_HOMES, "rewards"]


def import_part(name: str) -> Any:
    """If this is what loads torch, its threads are told to spin only briefly as they wait.

    By default they spin for milliseconds, which makes a population ten times slower when another
    program has one of its cores. OpenMP reads the variable once, so it needn't stay set.
    """
    if "torch" not in sys.modules and "GOMP_SPINCOUNT" not in os.environ:
        os.environ["GOMP_SPINCOUNT"] = "5000"
        try:
            import torch  # noqa: F401
        finally:
            del os.environ["GOMP_SPINCOUNT"]
    return importlib.import_module(f"rl_lightning.{name}")


def __getattr__(name: str) -> Any:
    if name == "rewards":
        return import_part("rewards")
    if name in _HOMES:
        return getattr(import_part(_HOMES[name]), name)
    raise AttributeError(f"module 'rl_lightning' has no attribute {name!r}")
