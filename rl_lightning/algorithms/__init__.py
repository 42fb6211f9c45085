"""The algorithms, and the bases from which new ones are made."""

from pathlib import Path
from typing import Any

from rl_lightning.algorithms.a2c import A2C
from rl_lightning.algorithms.crossq import CrossQ
from rl_lightning.algorithms.dqn import DQN
from rl_lightning.algorithms.ppo import PPO
from rl_lightning.algorithms.pqn import PQN
from rl_lightning.algorithms.qrdqn import QRDQN
from rl_lightning.algorithms.reinforce import REINFORCE
from rl_lightning.algorithms.sac import SAC
from rl_lightning.algorithms.td3 import TD3
from rl_lightning.core import checkpoint, saving
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.off_policy import OffPolicy
from rl_lightning.core.on_policy import Episodic, OnPolicy
from rl_lightning.training.learner import Objective, Periodic
from rl_lightning.types import UsageError
from rl_lightning.user_code import fetch, is_reference, suggest

__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "PQN",
    "QRDQN",
    "REINFORCE",
    "SAC",
    "TD3",
    "Algorithm",
    "CrossQ",
    "Episodic",
    "Objective",
    "OffPolicy",
    "OnPolicy",
    "Periodic",
    "find",
    "load",
]

BUILT_IN: dict[str, type[Algorithm]] = {
    cls.__name__.lower(): cls for cls in (A2C, CrossQ, DQN, PPO, PQN, QRDQN, REINFORCE, SAC, TD3)
}


def find(name: Any) -> type[Algorithm]:
    """The algorithm that a user names: a built-in one, in any case, `file.py:Class`, or a class."""
    if isinstance(found := name, str):
        found = fetch(name) if is_reference(name) else BUILT_IN.get(name.lower())
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(
            f"{name!r} is no algorithm.{suggest(str(name).lower(), BUILT_IN)} "
            f"Built in: {', '.join(BUILT_IN)}. Give your own as file.py:Class"
        )
    return found


def load(path: str | Path, **arguments: Any) -> Any:
    """The agent in a checkpoint of any built-in algorithm. See `load_from_checkpoint`."""
    contents = checkpoint.read(path)
    saved = contents[checkpoint.KEY]
    name = saved["algorithm"]
    if not saved["built_in"] or name.lower() not in BUILT_IN:
        raise UsageError(
            f"{path} holds a {name}, which is your own code, and a checkpoint never runs code; "
            f"use {name}.load_from_checkpoint, or --algorithm file.py:{name}"
        )
    return saving.agent_in(contents, BUILT_IN[name.lower()], arguments)
