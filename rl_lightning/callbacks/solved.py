"""Stopping when the task is solved."""

import copy
import functools
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from rl_lightning.callbacks.base import AgentCallback
from rl_lightning.callbacks.confirmation import confirm
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.training.best import Best
from rl_lightning.training.evaluation import FRESH_STARTS, goal_of
from rl_lightning.types import UsageError

SCREEN_EVERY = 1_000  # env steps, where the agent doesn't evaluate by itself
SCORED_EPISODES = 100  # as `score` plays by default


class StopWhenSolved(AgentCallback):
    """Stop once every seed's greedy policy is shown to average `threshold` in true return.

    The agent's regular evaluation is the screen. A seed that comes within two standard errors of
    the threshold there has to confirm it on starts that were never played before. Over a whole
    run, the chance that a seed is wrongly called solved is at most 1 in 20.

    Args:
        threshold: The env's own by default, -170 for Pendulum, and 0.9 if `success` is the true
            reward.
        episodes: A confirmation plays from 5 to 30 rounds of this many episodes, or gives up
            sooner. It allows for a failure that is as rare as one a round, however bad.
        stop: If False, only note in `solved_at` when each seed got there.
    """

    running_order = -100  # the others see its verdict, and the best policy that it leaves
    vouches_for_best = True  # a solved seed's best policy is then one that was confirmed

    def __init__(
        self, threshold: float | None = None, episodes: int = 100, stop: bool = True
    ) -> None:
        self.threshold, self.episodes, self.stop = threshold, episodes, stop
        self._forget(0)

    def _forget(self, seeds: int) -> None:
        self.solved_at: list[int | None] = [None] * seeds
        self.budget: list[int | None] = []  # the one under which the last seed solved
        self.attempts, self.played = [0] * seeds, 0
        self.confirmed: dict[str, Any] | None = None  # the state of a `Best`

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        goal, why = goal_of(agent.task, agent.true_reward)
        if (goal := goal if self.threshold is None else self.threshold) is None:
            why = why or f"{agent.task.name} has no reward threshold"
            raise UsageError(f"{why}; give StopWhenSolved one")
        self.goal = goal
        if agent.env_steps == 0 or len(self.solved_at) != agent.seeds:
            self._forget(agent.seeds)
        if self.confirmed is None:
            self._vouch_for_best(agent)
        # Asking a solved run for a new budget is asking it to go on.
        trainer.should_stop |= self.stop and self.budget == _budget(agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        session = agent.session
        is_due = session.evaluated if agent.eval_every else session.crossed(SCREEN_EVERY)
        if is_due and None in self.solved_at:
            self._screen(agent)
            if None not in self.solved_at:
                self.budget = _budget(agent)
                trainer.should_stop |= self.stop
        if trainer.should_stop:
            self._vouch_for_best(agent)

    def on_train_end(self, trainer: Trainer, agent: Algorithm) -> None:
        self._vouch_for_best(agent)

    @property
    def _solved(self) -> np.ndarray:
        return np.array([steps is not None for steps in self.solved_at])

    def _screen(self, agent: Algorithm) -> None:
        session = agent.session
        screen = session.evaluate(agent.eval_episodes)
        score, margin = screen.mean(1), 2 * screen.std(1) / np.sqrt(screen.shape[1])
        if not agent.eval_every:
            session.best.keep(score >= session.best.score, score)
        solved = self._confirm(agent, ~self._solved & (score + margin >= self.goal), score)
        for member in np.flatnonzero(solved):
            self.solved_at[member] = int(session.collector.steps[member])

    def _confirm(self, agent: Algorithm, members: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Which of these members' present policies are solved. It keeps their weights."""
        if not members.any():
            return members
        session, play = agent.session, functools.partial(self._play_anew, agent)
        worst = session.episodes.table()["return"].min(initial=np.inf)
        passed = confirm(play, members, self.goal, self.episodes, worst, self.attempts)
        if passed.any():  # a score that is printed beside the verdict must not contradict it
            passed &= session.play(SCORED_EPISODES, 0, passed).mean(1) >= self.goal
        if passed.any():
            confirmed = self._confirmed(agent)
            confirmed.keep(passed, score)
            self.confirmed = confirmed.state_dict()
        return passed

    def _play_anew(self, agent: Algorithm, episodes: int, members: np.ndarray) -> np.ndarray:
        self.played += episodes
        return agent.session.play(episodes, FRESH_STARTS + self.played - episodes, members)

    def _confirmed(self, agent: Algorithm) -> Best:
        confirmed = Best(agent, agent.seeds)
        if self.confirmed:
            confirmed.load_state_dict(self.confirmed)
        return confirmed

    def _vouch_for_best(self, agent: Algorithm) -> None:
        """A policy that only screened better is confirmed too, or gives way to the one that was."""
        best, doubted = agent.session.best, self._solved
        if not (self.vouches_for_best and doubted.any()):
            return
        if self.confirmed:
            pairs = ((x, self.confirmed["weights"][name]) for name, x in best.weights.items())
            differs = [(a.cpu() != b.cpu()).reshape(agent.seeds, -1).any(1) for a, b in pairs]
            doubted &= torch.stack(differs).any(0).numpy()
        with best.worn():
            failed = doubted & ~self._confirm(agent, doubted, best.score)
        confirmed = self._confirmed(agent)
        with confirmed.worn():
            best.keep(failed & np.isfinite(confirmed.score), confirmed.score)
        for member in np.flatnonzero(failed & ~np.isfinite(confirmed.score)):
            self.solved_at[member], self.budget = None, []

    @property
    def state_key(self) -> str:
        return self._generate_state_key(threshold=self.threshold, episodes=self.episodes)

    def state_dict(self) -> dict[str, Any]:
        names = ("solved_at", "budget", "attempts", "played", "confirmed")
        return {name: copy.copy(getattr(self, name)) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, copy.copy(value))


def _budget(agent: Algorithm) -> list[int | None]:
    return [agent.total_steps, agent.total_episodes]
