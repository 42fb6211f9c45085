"""What a worker does: train a population of trials, and score each seed on the true reward."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from rl_lightning import quiet
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks import AgentCallback
from rl_lightning.core import playing
from rl_lightning.study.conditions import Arm
from rl_lightning.training import plan
from rl_lightning.training.evaluation import FRESH_STARTS, SELECTION_STARTS

MARKS = 10  # evaluations, evenly spaced over the budget
EARLY_MARKS = 2  # after which a trial may be dropped
LAST_MARKS = 2  # whose mean stands for the final return during the search


class Scores(NamedTuple):
    """Of one trial. A seed that has diverged has None for each of its numbers."""

    curves: list[list[Any]] = []  # [seeds, marks]
    finals: list[Any] = []  # in a confirmation
    error: str = ""

    @property
    def failure(self) -> str:
        return self.error or ("it diverged" if any(None in x for x in self.curves) else "")

    @property
    def area(self) -> float:
        return float(np.mean(self.curves))

    @property
    def early(self) -> float:
        return float(np.mean(np.array(self.curves)[:, :EARLY_MARKS]))

    @property
    def late(self) -> float:
        return float(np.mean(np.array(self.curves)[:, -LAST_MARKS:]))

    def key(self, objective: str) -> tuple[float, float]:
        """Higher is better. The other measure settles a tie."""
        if self.failure:
            return -math.inf, -math.inf
        return (self.late, self.area) if objective == "final" else (self.area, self.late)


@dataclass(frozen=True)
class Job:
    arm: Arm
    trials: int
    marks: int
    confirms: bool
    alike: int = 1  # jobs of its shape in the search

    def __call__(self) -> list[Scores]:
        agent = self.arm.build()
        agent.expected_steps = math.ceil(agent.budget * self.marks / MARKS)
        agent.fits_alike = self.alike
        first_start = FRESH_STARTS if self.confirms else SELECTION_STARTS
        watch = _Watch(agent, self.marks, first_start)
        device = plan.device(self.arm.accelerator, agent.fit_workload())
        quiet.trainer(accelerator=device, callbacks=[watch]).fit(agent)
        columns = watch.returns
        if self.confirms:
            columns.append(playing.scores(agent, self.arm.final_episodes).returns.mean(1))
        table = np.transpose(columns)
        is_lost = watch.diverged | ~np.isfinite(table).all(1)
        table = np.where(is_lost[:, None], None, table)  # type: ignore[call-overload]
        return [
            Scores(own[:, : self.marks].tolist(), own[:, self.marks :].ravel().tolist())
            for own in np.split(table, self.trials)
        ]


class _Watch(AgentCallback):
    """Evaluates each member as it was at each mark, on starts that are the same for every trial.

    Under REINFORCE, members reach a mark at different times. One that is past its last, or has
    diverged, goes back to its first weights after every block: it must neither hold the others up
    with long episodes, nor hand the env a NaN.
    """

    def __init__(self, agent: Algorithm, marks: int, first_start: int) -> None:
        self.marks = [agent.budget * (k + 1) / MARKS for k in range(marks)]
        self.first_start = first_start
        self.returns: list[np.ndarray] = []
        self.waiting: dict[int, list[Tensor]] = {}  # for a mark that some have yet to reach
        self.passed, self.diverged = np.zeros(agent.seeds, int), np.zeros(agent.seeds, bool)

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        self.tensors = _by_member(agent.session.population.tensors, agent.seeds)
        self.at_first = self._copy()

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        weights = _by_member(agent.parameters(), agent.seeds)
        sums = torch.stack([x[..., None].sum(list(range(1, x.ndim + 1))) for x in weights])
        self.diverged |= ~sums.isfinite().all(0).numpy(force=True)
        _put(self.tensors, self.at_first, self.diverged)
        passed = np.searchsorted(self.marks, agent.session.collector.steps, "right")
        for mark in range(self.passed.min(), passed.max()):
            if mark not in self.waiting:
                self.waiting[mark] = self._copy()
            _put(self.waiting[mark], self.tensors, (self.passed <= mark) & (mark < passed))
        self.passed = passed
        while len(self.returns) < passed.min():
            self._evaluate(agent, len(self.returns))
        if len(self.returns) == len(self.marks):
            trainer.should_stop = True
        else:
            _put(self.tensors, self.at_first, passed == len(self.marks))

    def _evaluate(self, agent: Algorithm, mark: int) -> None:
        """The last mark's weights stay, for the final return."""
        now, everyone, episodes = self._copy(), np.ones(agent.seeds, bool), agent.eval_episodes
        _put(self.tensors, self.waiting.pop(mark), everyone)
        starts = self.first_start + mark * episodes
        self.returns.append(agent.session.play(episodes, starts).mean(1))
        if len(self.returns) < len(self.marks):
            _put(self.tensors, now, everyone)

    def _copy(self) -> list[Tensor]:
        return [x.clone() for x in self.tensors]


def _by_member(tensors: Iterable[Tensor], seeds: int) -> list[Tensor]:
    return [x.detach() if seeds > 1 else x.detach()[None] for x in tensors]


def _put(into: list[Tensor], values: list[Tensor], members: np.ndarray) -> None:
    if chosen := np.flatnonzero(members).tolist():
        for own, new in zip(into, values):
            own[chosen] = new[chosen]
