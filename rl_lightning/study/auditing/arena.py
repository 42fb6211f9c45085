"""Playing behaviours from the same starts, and adding up what each term pays them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rl_lightning.data.pay import in_env_units
from rl_lightning.engine import Engine
from rl_lightning.engine.randomness import CPU
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Policy
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.study.auditing.behaviours import Behaviour
from rl_lightning.study.rollouts import select, shares, without_potentials
from rl_lightning.training.evaluation import Chunks, Evaluator
from rl_lightning.types import SUCCESS, Transition

CLOSING = 3  # an episode's closing rate is that of its last third


class Tally(NamedTuple):
    """A behaviour's episodes: each field has a row for each start."""

    terms: np.ndarray  # [starts, terms]: each one's weighted pay, as the agent would value it
    valued: np.ndarray  # the true reward, valued in the same way
    true: np.ndarray  # the true return
    success: np.ndarray
    ended: np.ndarray  # before a time limit cut it off
    steps: np.ndarray
    other_terms: np.ndarray  # `terms` at the arena's other discount

    @property
    def paid(self) -> np.ndarray:
        return self.terms.sum(-1)


class Played(NamedTuple):
    behaviour: Behaviour
    tally: Tally

    @property
    def paid(self) -> float:
        return float(self.tally.paid.mean())

    @property
    def true(self) -> float:
        return float(self.tally.true.mean())

    def at_other_gamma(self) -> "Played":
        own = self.tally
        return self._replace(tally=own._replace(terms=own.other_terms, other_terms=own.terms))


class Arena:
    """Potentials are left out: from the same start, they pay every behaviour alike.

    Args:
        bootstraps: Does the agent count on what would follow the time limit?
        other_gamma: A second discount that the agent may have. A verdict must hold at it too.
    """

    def __init__(
        self,
        task: Task,
        reward: Reward,
        true: Reward,
        gamma: float,
        bootstraps: bool,
        other_gamma: float | None = None,
    ) -> None:
        self.task, self.reward, self.true = task, reward, true
        self.gamma, self.other_gamma = gamma, other_gamma or gamma
        self.plain, self.carries_on = without_potentials(reward), bootstraps and gamma < 1
        named = zip(reward.names, reward.weights)
        self.names = [name for name, part in named if not part.is_potential]
        self._policy: Policy
        self._evaluator: Evaluator | None = None  # kept, as making envs can be slow

    def swap_gammas(self) -> None:
        self.gamma, self.other_gamma = self.other_gamma, self.gamma

    def play(self, behaviour: Behaviour, starts: range) -> Played:
        (tally,) = self.play_together(behaviour.policy(), behaviour.actions, 1, starts)
        return Played(behaviour, tally)

    def play_together(
        self,
        policy: Policy,
        actions: Actions,
        seeds: int,
        starts: range,
        device: torch.device = CPU,
    ) -> list[Tally]:
        """A tally for each seed of a population."""
        self._policy, old = policy, self._evaluator
        if not old or (old.seeds, old.actions, old.engine.device) != (seeds, actions, device):
            self.close()
            parts = (lambda obs: self._policy(obs), actions, Engine(device), self.true)
            self._evaluator = Evaluator(self.task, seeds, *parts, bool(self.task.own_physics))
        assert self._evaluator
        rounds = self._evaluator.rounds(
            lambda chunks: self._of_round(chunks, actions), len(starts), starts.start
        )
        return [self._tally(own) for own in np.concatenate(rounds, 1)]

    def tally_of(self, episodes: Sequence[Transition]) -> Tally:
        return self._tally(np.array([self._totals(self.columns(own)) for own in episodes]))

    def columns(self, steps: Transition) -> np.ndarray:
        """For each step: what each term pays, the true reward, success, and termination."""
        true = shares(self.true, steps, 1.0).sum(1)
        flags = [x.numpy(force=True) for x in (steps.info[SUCCESS], steps.terminated)]
        return np.column_stack([shares(self.plain, steps, self.gamma), true, *flags])

    def _of_round(self, chunks: Chunks, actions: Actions) -> np.ndarray:
        """Totals `[S, E, ...]`."""
        owners, columns = [], []
        for t, valid in chunks:
            steps = in_env_units(select(t, valid), self.task.observation_space, actions)
            owners.append(valid.flatten(1).nonzero()[:, 1].numpy(force=True))
            columns.append(self.columns(steps))
        owner = np.concatenate(owners)
        in_turn = np.concatenate(columns)[owner.argsort(kind="stable")]
        episodes = np.split(in_turn, np.bincount(owner).cumsum()[:-1])
        return np.reshape(list(map(self._totals, episodes)), (*valid.shape[1:], -1))

    def _totals(self, columns: np.ndarray) -> np.ndarray:
        pay, has_ended = columns[:, :-2], columns[-1, -1]
        at = {x: self._valued(pay, has_ended, x) for x in {self.gamma, self.other_gamma}}
        valued, other = at[self.gamma], at[self.other_gamma]
        return np.array([*valued, pay[:, -1].sum(), *columns[-1, -2:], len(pay), *other[:-1]])

    def _valued(self, pay: np.ndarray, has_ended: bool, gamma: float) -> np.ndarray:
        valued = gamma ** np.arange(steps := len(pay)) @ pay
        if self.carries_on and not has_ended and steps > 1:
            closing = pay[-1 - max(1, steps // CLOSING) : -1]  # the last step may pay for being so
            valued += closing.mean(0) * gamma**steps / (1 - gamma)
        return valued

    def _tally(self, totals: np.ndarray) -> Tally:
        terms, single, other = np.split(totals, [len(self.names), len(self.names) + 5], 1)
        return Tally(terms, *single.T, other)  # type: ignore[call-arg]

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()
        self._evaluator = None
