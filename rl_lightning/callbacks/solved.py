"""Stopping when the task is solved."""

from typing import Any

import numpy as np
from lightning import Callback, Trainer

from rl_lightning.types import UsageError

SCREEN_EVERY = 1_000  # env steps, where the agent doesn't evaluate by itself


class StopWhenSolved(Callback):
    """Stop once every seed's greedy policy has averaged `threshold` in true return.

    The agent's regular evaluation is the screen. A seed that comes within two standard errors of
    the threshold there has to confirm it over `episodes` episodes.

    Args:
        threshold: The env's own by default, and -170 for Pendulum.
        episodes: How many episodes confirm.
        stop: If False, only note in `solved_at` when each seed got there.
    """

    def __init__(
        self, threshold: float | None = None, episodes: int = 100, stop: bool = True
    ) -> None:
        self.threshold, self.episodes, self.stop = threshold, episodes, stop
        self.solved_at: list[int | None] = []
        self.budget: list[int | None] = []  # the one under which the last seed solved

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        self.goal = agent.task.threshold if self.threshold is None else self.threshold
        if self.goal is None:
            raise UsageError(f"{agent.task.name} has no reward threshold; give StopWhenSolved one")
        if agent.env_steps == 0 or len(self.solved_at) != agent.seeds:
            self.solved_at, self.budget = [None] * agent.seeds, []
        # Asking a solved run for a new budget is asking it to go on.
        trainer.should_stop |= self.stop and self.budget == _budget(agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Any, *_: Any) -> None:
        session = agent.session
        is_due = session.evaluated if agent.eval_every else session.crossed(SCREEN_EVERY)
        if not is_due or None not in self.solved_at:
            return
        screen = session.evaluate(agent.eval_episodes)
        margin = 2 * screen.std(1) / np.sqrt(screen.shape[1])
        solved = np.equal(self.solved_at, None) & (screen.mean(1) + margin >= self.goal)  # type: ignore[call-overload]
        if solved.any():
            solved &= session.evaluate(self.episodes, solved).mean(1) >= self.goal
        session.best.keep(solved, screen.mean(1))  # confirmed, so better than any merely screened
        for member in np.flatnonzero(solved):
            self.solved_at[member] = int(session.collector.steps[member])
        if None not in self.solved_at:
            self.budget = _budget(agent)
            trainer.should_stop |= self.stop

    @property
    def state_key(self) -> str:
        return self._generate_state_key(threshold=self.threshold, episodes=self.episodes)

    def state_dict(self) -> dict[str, Any]:
        return {"solved_at": list(self.solved_at), "budget": self.budget}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.solved_at, self.budget = list(state["solved_at"]), state["budget"]


def _budget(agent: Any) -> list[int | None]:
    return [agent.total_steps, agent.total_episodes]
