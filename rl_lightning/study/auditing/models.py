"""Envs as finite decision problems: classic control on a grid, and Gymnasium's own tables."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.envs.toy_text.taxi import TaxiEnv
from gymnasium.spaces import Discrete
from scipy.sparse import csr_array
from torch import Tensor

from rl_lightning.envs import classic
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.group import EnvGroup
from rl_lightning.envs.task import Task
from rl_lightning.media.maps import Board
from rl_lightning.rewards import Reward
from rl_lightning.study.auditing.value_iteration import Outcomes
from rl_lightning.study.rollouts import Player, play, true_returns
from rl_lightning.types import Transition

Rule = Callable[[Outcomes, int], np.ndarray]
"""A policy: an action's index for each state, given what may follow and how many steps are left."""

SEEDS = range(100)
MAX_SIDE = 301
MAX_PAIRS = 500_000  # of a grid point and an action
MAX_BINS = 49  # more would leave the grid under 101 points a side


class NoModel(Exception):
    """Says why an env can't be solved."""


class Model(ABC):
    everywhere: Outcomes  # of every action in every state
    observations: Tensor  # of every state
    board: Board
    method: str

    def __init__(self, task: Task, actions: Actions, true: Reward) -> None:
        self.task, self.actions, self.true = task, actions, true
        self.options: Tensor = actions(torch.arange(actions.choices[0]))  # in the env's own units

    @abstractmethod
    def player(self, rule: Rule) -> Player: ...

    @abstractmethod
    def play(self, rule: Rule) -> tuple[list[Transition], float]:
        """An episode in real Gymnasium for each of `SEEDS`, and the return free of luck."""

    def taken(self, chosen: np.ndarray) -> np.ndarray:
        """The action in each state, where a masked one stands for the first that is allowed."""
        return chosen

    def path(self, episode: Transition) -> np.ndarray | None:
        """Where an episode goes on the map, `[T, 2]`."""
        return None


def has_grid(task: Task) -> bool:
    return bool(task.physics and task.known.plane)


def model_of(task: Task, actions: Actions, seen: Sequence[Transition], true: Reward) -> Model:
    """Raises `NoModel` unless there is one, and it agrees with the episodes `seen`."""
    if task.wanted or len(task.info) > 1:
        raise NoModel("a reward reads `info`, which no model of the env holds")
    if has_grid(task):
        return Grid(task, actions, true)
    if isinstance(task.observation_space, Discrete) and isinstance(task.action_space, Discrete):
        with task.make() as env:
            if hasattr(env.unwrapped, "P"):
                return Table(task, actions, true, env.unwrapped, seen)
    raise NoModel(
        "that takes MountainCar or Pendulum, unmodified, or an env with Discrete spaces and a "
        "table of transitions (`P`)"
    )


class Grid(Model):
    """Deterministic physics in two dimensions, with values interpolated between grid points."""

    def __init__(self, task: Task, actions: Actions, true: Reward) -> None:
        super().__init__(task, actions, true)
        if len(self.options) > MAX_BINS:
            raise NoModel(f"that takes action_bins of {MAX_BINS} or fewer")
        assert task.physics and task.known.plane
        self.physics, self.plane, (x, y) = task.physics, task.known.plane, task.known.plane.axes
        self.side = min(MAX_SIDE, math.isqrt(MAX_PAIRS // len(self.options))) | 1
        self.low, self.high = np.array([x.low, y.low]), np.array([x.high, y.high])
        points = torch.from_numpy(np.linspace(self.low, self.high, self.side))
        states = torch.cartesian_prod(*points.T)
        self.everywhere = self._outcomes(states)
        self.observations = self.physics.observe(states).float()
        self.board = Board(np.arange(len(states)).reshape(self.side, -1).T, (x, y))
        self.method = f"value iteration on a {self.side} x {self.side} grid"

    def _outcomes(self, states: Tensor) -> Outcomes:
        shape = len(self.options), len(states)
        action = self.options.repeat_interleave(len(states), 0)
        states = states.repeat(shape[0], 1)
        after, reward, terminated = self.physics.step(states, action.double())
        # Rewards get float32, as in training.
        obs, next_obs = (self.physics.observe(s).float() for s in (states, after))
        never = torch.zeros_like(terminated)
        steps = Transition(obs, action, reward.float(), next_obs, terminated, never)
        successors = self._interpolation(after, ~terminated.numpy())
        return Outcomes(steps, np.arange(len(states)), np.ones(len(states)), successors, shape)

    def _interpolation(self, states: Tensor, going: np.ndarray) -> csr_array:
        """Bilinear weights on the four grid points around each state."""
        if self.plane.turns:
            states = torch.stack([classic.wrap(states[:, 0]), states[:, 1]], -1)
        place = (states.numpy() - self.low) / (self.high - self.low) * (self.side - 1)
        corner = place.astype(np.int32).clip(0, self.side - 2)
        a, b = (place - corner).clip(0, 1).T
        weights = np.stack([(1 - a) * (1 - b), (1 - a) * b, a * (1 - b), a * b], -1)
        offsets = np.array([0, 1, self.side, self.side + 1], np.int32)
        columns = corner[:, :1] * self.side + corner[:, 1:] + offsets
        rows = np.arange(0, weights.size + 1, 4, dtype=np.int32)
        weights *= going[:, None]
        return csr_array((weights.ravel(), columns.ravel(), rows), (len(states), self.side**2))

    def player(self, rule: Rule) -> Player:
        def act(obs: Tensor, step: int, _: int) -> Tensor:
            ahead = self._outcomes(self.plane.state_of(obs.double()))
            return torch.from_numpy(rule(ahead, self.task.time_limit - step))

        return act

    def play(self, rule: Rule) -> tuple[list[Transition], float]:
        episodes = list(play(self.task, self.actions, self.player(rule), SEEDS, len(SEEDS)))
        return episodes, float(true_returns(episodes, self.true).mean())

    def path(self, episode: Transition) -> np.ndarray:
        return self.plane.state_of(torch.cat([episode.obs[:1], episode.next_obs]).double()).numpy()


class Table(Model):
    """`P[state][action]` lists `(probability, next state, reward, terminated)`."""

    method = "value iteration on the env's table"

    def __init__(
        self, task: Task, actions: Actions, true: Reward, env: Any, seen: Sequence[Transition]
    ) -> None:
        super().__init__(task, actions, true)
        space: Any = task.observation_space
        first, count = int(space.start), int(space.n)
        self.observations = torch.arange(first, first + count)
        self.allowed = np.ones((count, len(self.options)), bool)
        if task.mask_size and not callable(getattr(env, "action_mask", None)):
            raise NoModel("it masks actions, and has no `action_mask(state)` to say where")
        if task.mask_size:
            self.allowed = np.array([env.action_mask(s) for s in range(first, first + count)], bool)
        taken = [
            self.options[self.taken(np.full(count, i))].tolist() for i in range(len(self.options))
        ]
        try:
            listed = [
                (index * count + s - first, p, s, action, reward, after, done)
                for index, own in enumerate(taken)
                for s, action in zip(self.observations.tolist(), own)
                for p, after, reward, done in env.P[s][action]
                if p > 0
            ]
            pair, chance, obs, action, reward, next_obs, done = np.array(listed, float).T
            shape, pair = (len(self.options), count), pair.astype(int)
            where = pair, next_obs.astype(int) - first
            successors = csr_array((chance * (1 - done), where), (math.prod(shape), count))
        except (LookupError, TypeError, ValueError):
            raise NoModel(
                "its `P` doesn't list (probability, next state, reward, terminated) for each "
                "state and action"
            ) from None
        s, a, r, after, ends = map(torch.tensor, (obs, action, reward, next_obs, done))
        never = torch.zeros(len(s), dtype=torch.bool)
        steps = Transition(s.long(), a.long(), r.float(), after.long(), ends.bool(), never)
        self.everywhere = Outcomes(steps, pair, chance, successors, shape)
        known = _as_set(steps)
        if not all(_as_set(episode) <= known for episode in seen):
            raise NoModel("it takes steps that its table `P` doesn't list")

        with contextlib.closing(EnvGroup(task)) as group:
            self.starts = np.mean(group.reset_some([(0, seed) for seed in SEEDS]), 0)[:count]
        cells = _cells(env, count)
        self.board = Board(np.where(self._reachable()[cells], cells, -1), None, _caption(env))

    def taken(self, chosen: np.ndarray) -> np.ndarray:
        return np.where(self.allowed[range(len(chosen)), chosen], chosen, self.allowed.argmax(1))

    def _reachable(self) -> np.ndarray:
        """For each state and then, as false, for the index -1 of a map's gaps."""
        reached, before = self.starts > 0, None
        while not np.array_equal(reached, before):  # type: ignore[arg-type]
            onward = np.tile(reached, len(self.options)) @ self.everywhere.successors
            reached, before = reached | (onward > 0), reached
        return np.append(reached, False)

    def player(self, rule: Rule) -> Player:
        def act(obs: Tensor, step: int, _: int) -> Tensor:
            chosen = rule(self.everywhere, self.task.time_limit - step)
            return torch.from_numpy(chosen)[obs[:, : len(self.starts)].argmax(1)]

        return act

    def play(self, rule: Rule) -> tuple[list[Transition], float]:
        limit, outcomes, known = self.task.time_limit, self.everywhere, dict[int, np.ndarray]()

        def once(ahead: Outcomes, left: int) -> np.ndarray:
            if left not in known:
                known[left] = rule(ahead, left)
            return known[left]

        pay = outcomes.expect(self.true(outcomes.steps).numpy())
        states = np.arange(len(self.starts))
        expected, chance = 0.0, self.starts
        for step in range(limit):
            pairs = np.zeros(outcomes.shape)
            pairs[once(outcomes, limit - step), states] = chance
            expected += float((pairs * pay).sum())
            chance = pairs.ravel() @ outcomes.successors
            if chance.sum() < 1e-12:
                break
        # One at a time, as each env has a table of its own.
        return list(play(self.task, self.actions, self.player(once), SEEDS)), expected


def _as_set(steps: Transition) -> set[tuple[Any, ...]]:
    return set(zip(*(column.tolist() for column in steps[:5])))


def _cells(env: Any, count: int) -> np.ndarray:
    """The states in rows, as the env itself lays them out; -1 is a gap."""
    if isinstance(env, TaxiEnv):
        tiles = np.arange(count).reshape(5, 5, 5, 4).transpose(3, 0, 2, 1)
        tiles = np.pad(tiles, [(0, 0), (0, 1)] * 2, constant_values=-1)
        return tiles.reshape(24, 30)[:-1, :-1]
    width = getattr(env, "ncol", None) or getattr(env, "shape", [math.ceil(count**0.5)])[-1]
    return np.pad(np.arange(count), (0, -count % width), constant_values=-1).reshape(-1, width)


def _caption(env: Any) -> str:
    blank = "Blank: no step is taken from there."
    if isinstance(env, TaxiEnv):
        return f"Across: passenger at R, G, Y, B, aboard. Down: bound for R, G, Y, B.\n{blank}"
    return f"States in reading order. {blank}"
