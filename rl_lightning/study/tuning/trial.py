"""What a worker does: train a population of trials, and score each seed on the true reward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer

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


class Job(NamedTuple):
    arm: Arm
    trials: int
    marks: int
    confirms: bool

    def __call__(self) -> list[Scores]:
        agent = self.arm.build()
        agent.expected_steps = math.ceil(agent.budget * self.marks / MARKS)
        first_start = FRESH_STARTS if self.confirms else SELECTION_STARTS
        watch = _Watch(agent, self.marks, first_start)
        device = plan.device(self.arm.accelerator, agent.fit_workload())
        quiet.trainer(accelerator=device, callbacks=[watch]).fit(agent)
        columns = watch.returns
        if self.confirms:
            columns.append(playing.scores(agent, self.arm.final_episodes).returns.mean(1))
        table = np.transpose(columns)
        is_lost = watch.diverged.numpy() | ~np.isfinite(table).all(1)
        table = np.where(is_lost[:, None], None, table)  # type: ignore[call-overload]
        return [
            Scores(own[:, : self.marks].tolist(), own[:, self.marks :].ravel().tolist())
            for own in np.split(table, self.trials)
        ]


class _Watch(AgentCallback):
    """Evaluates at each mark, on new starts, which are the same for every trial.

    A member that has diverged goes back to its first weights after every block, so that it never
    hands the env a NaN.
    """

    def __init__(self, agent: Algorithm, marks: int, first_start: int) -> None:
        self.marks = [agent.budget * (k + 1) / MARKS for k in range(marks)]
        self.episodes, self.first_start = agent.eval_episodes, first_start
        self.returns: list[np.ndarray] = []
        self.diverged = torch.zeros(agent.seeds, dtype=torch.bool)

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        own = (x.detach() for x in agent.session.population.tensors if x.is_floating_point())
        self.tensors = [x if agent.seeds > 1 else x[None] for x in own]
        self.at_first = [x.clone() for x in self.tensors]

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        self._contain(agent)
        done = len(self.returns)
        if due := sum(mark <= agent.env_steps for mark in self.marks) - done:
            starts = self.first_start + done * self.episodes
            self.returns += [agent.session.play(self.episodes, starts).mean(1)] * due
        trainer.should_stop |= len(self.returns) == len(self.marks)

    def _contain(self, agent: Algorithm) -> None:
        weights = [x.detach() if agent.seeds > 1 else x.detach()[None] for x in agent.parameters()]
        sums = torch.stack([x[..., None].sum(list(range(1, x.ndim + 1))) for x in weights])
        self.diverged |= ~sums.isfinite().all(0).cpu()
        if self.diverged.any():
            for now, first in zip(self.tensors, self.at_first):
                now[self.diverged] = first[self.diverged]
