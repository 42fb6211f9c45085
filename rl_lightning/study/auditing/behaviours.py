"""Ways of playing an env: scripted ones, a population's snapshots, and the user's own agents."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_lightning import algorithms
from rl_lightning.algorithms import Algorithm
from rl_lightning.core import checkpoint, playing
from rl_lightning.engine import Population
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Policy
from rl_lightning.envs.task import Task
from rl_lightning.study.rollouts import Player, from_step_0
from rl_lightning.types import UsageError

MAX_HELD = 5

Checkpoint = str | Path | Algorithm


class Behaviour(NamedTuple):
    name: str
    actions: Actions
    policy: Callable[[], Policy]  # made when it is wanted, as few of a search's ever are


def at_random(actions: Actions) -> Behaviour:
    return _scripted("random play", actions, torch.rand)


def idle(actions: Actions) -> list[Behaviour]:
    """Each keeps to one action: the middle of a Box, or one of several choices."""

    def held(place: float) -> Callable[..., Tensor]:
        return lambda shape: torch.full(shape, place)

    if actions.continuous:
        return [_scripted("the middle action, held", actions, held(0.5))]
    count = max(actions.choices)
    indices = np.linspace(0, count - 1, min(count, MAX_HELD)).round().astype(int)
    return [_scripted(f"action {i}, held", actions, held((i + 0.5) / count)) for i in indices]


def _scripted(name: str, actions: Actions, places: Callable[..., Tensor]) -> Behaviour:
    """`places` say where each action lies, from 0 to 1, in its range."""

    def policy(obs: Tensor) -> Tensor:
        action = actions.at(places((*obs.shape[:2], actions.size)))
        return (
            actions.made_legal(action, obs, places is torch.rand) if actions.mask_size else action
        )

    return Behaviour(name, actions, lambda: policy)


def of_steps(name: str, actions: Actions, player: Player) -> Behaviour:
    """A policy that looks at the step's number, and so lasts one episode."""
    return Behaviour(name, actions, functools.partial(from_step_0, actions, player))


def of_member(
    name: str, agent: Algorithm, index: int, weights: dict[str, Tensor] | None = None
) -> Behaviour:
    """One seed's greedy policy."""
    return Behaviour(name, agent.actions, functools.partial(_greedy, agent, index, weights))


def _greedy(agent: Algorithm, index: int, weights: dict[str, Tensor] | None) -> Policy:
    one = agent.member(index, weights)
    return playing.policy(one, Population(one, 1), explore=False)


def load_agents(
    given: Sequence[Checkpoint], task: Task, algorithm: type[Algorithm] | None
) -> dict[str, Algorithm]:
    """By name. A run folder stands for its best checkpoint and its last."""
    agents = dict(itertools.chain(*(_loaded(x, i + 1, algorithm) for i, x in enumerate(given))))
    for name, agent in agents.items():
        try:
            checkpoint.require_same_spaces(agent.task, task)
        except UsageError as error:
            raise UsageError(f"{name} doesn't fit: {error}") from None
    return agents


def _loaded(
    given: Checkpoint, number: int, algorithm: type[Algorithm] | None
) -> Iterator[tuple[str, Algorithm]]:
    if isinstance(given, Algorithm):
        yield f"your agent {number}", given
        return
    if not isinstance(given, str | Path):
        raise UsageError(f"a checkpoint must be a path or an agent, not {given!r}")
    paths = list(dict.fromkeys(checkpoint.located(given, kind) for kind in ("best", "last")))
    for path in [path for path in paths if path.exists()] or paths[:1]:
        is_built_in = checkpoint.read(path, mmap=True)[checkpoint.KEY]["built_in"]
        load = algorithm.load_from_checkpoint if algorithm and not is_built_in else algorithms.load
        yield str(path), load(path)


def of_agents(agents: dict[str, Algorithm]) -> list[Behaviour]:
    return [
        of_member(name if agent.seeds == 1 else f"{name}, seed {agent.seed + i}", agent, i)
        for name, agent in agents.items()
        for i in range(agent.seeds)
    ]
