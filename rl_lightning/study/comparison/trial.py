"""What a worker does: train one arm and measure it. It needs none of the study's files."""

import io
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from rl_lightning import quiet
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks import AgentCallback, StopWhenSolved
from rl_lightning.core import checkpoint, fingerprint, playing, saving
from rl_lightning.study.conditions import Arm
from rl_lightning.study.rollouts import random_episodes
from rl_lightning.training import plan
from rl_lightning.types import NonFiniteError

RANDOM_STEPS = 2_000


class Outcome(NamedTuple):
    steps: list[int]  # the same for every arm, from 0 to the budget
    curves: list[list[float]]  # [seeds, steps]: the greedy policy's true return
    final_returns: list[float]
    success_curves: list[list[float]] | None  # these two, if the env reports success
    final_successes: list[float] | None
    solved_at: list[int | None]
    scale: float | None  # see `_scales`
    term_scales: list[float | None]
    seconds: float
    code: fingerprint.Fingerprint  # these two are the arm's, when it was trained
    payments: list[str]
    episodes: dict[str, np.ndarray]  # of training, by column
    policy: bytes  # a checkpoint of the seed with the median final return
    events: dict[str, bytes] = {}  # TensorBoard's files, by name, if they couldn't be left in place


def run_arm(arm: Arm, board: Path | None = None) -> Outcome:
    """Its curves go to the folder `board` as it trains or, from another machine, back with it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = board and (board if board.is_dir() else scratch)
        outcome = _train(arm, folder and TensorBoardLogger(folder, "", "", default_hp_metric=False))
        return outcome._replace(events={x.name: x.read_bytes() for x in Path(scratch).iterdir()})


class _Evaluations(AgentCallback):
    """From step 0: without that point, a late first evaluation would count from there."""

    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.scores: list[np.ndarray] = []  # each [2, seeds]: the true return, and success

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        agent.session.evaluate(agent.eval_episodes)
        self._note(agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        if agent.session.evaluated:
            self._note(agent)

    def _note(self, agent: Algorithm) -> None:
        self.steps.append(agent.session.collector.steps.tolist())
        self.scores.append(np.mean(agent.session.scores[agent.eval_episodes], -1))

    def on(self, common: list[int]) -> np.ndarray:
        """`[2, seeds, steps]`. Blocks, at whose ends these fall, differ by algorithm and seed."""
        steps, scores = np.transpose(self.steps), np.transpose(self.scores, (1, 2, 0))
        return np.array([[np.interp(common, x, y) for x, y in zip(steps, own)] for own in scores])


def _train(arm: Arm, logger: Any) -> Outcome:
    agent, evaluations, solved = (
        arm.build(),
        _Evaluations(),
        StopWhenSolved(arm.threshold, stop=False),
    )
    solved.vouches_for_best = False  # a study scores the last policies
    callbacks = [evaluations] if arm.threshold is None else [evaluations, solved]
    device = plan.device(arm.accelerator, agent.fit_workload())
    quiet.trainer(accelerator=device, callbacks=callbacks, logger=logger or False).fit(agent)
    steps = [*range(0, agent.budget, agent.eval_every), agent.budget]
    (curves, success_curves), episodes = evaluations.on(steps), agent.session.episodes.table()
    final, final_successes = np.mean(playing.scores(agent, arm.final_episodes), -1)
    if not all(np.isfinite(x).all() for x in (curves, final, *episodes.values())):
        raise NonFiniteError("some of this arm's returns are not finite")
    typical, policy = agent.member(int(final.argsort()[(len(final) - 1) // 2])), io.BytesIO()
    checkpoint.save_weights(saving.header(typical), typical.state_dict(), policy)
    scale, *term_scales = _scales(arm, agent)
    return Outcome(
        steps=steps,
        curves=curves.tolist(),
        final_returns=final.tolist(),
        success_curves=success_curves.tolist() if agent.task.has_success else None,
        final_successes=final_successes.tolist() if agent.task.has_success else None,
        solved_at=solved.solved_at or [None] * agent.seeds,
        scale=scale,
        term_scales=term_scales,
        seconds=round(agent.session.train_seconds, 3),
        code=fingerprint.constant(arm.code, agent.original_code, agent.fingerprint()),
        payments=arm.payments,
        episodes=episodes,
        policy=policy.getvalue(),
    )


def _scales(arm: Arm, agent: Algorithm) -> list[float | None]:
    """The mean absolute payment for a random step: of the whole reward, then of each term."""
    episodes = random_episodes(arm.task, agent.actions, RANDOM_STEPS)
    shares = torch.cat([arm.reward.shares(steps, agent.gamma) for steps in episodes]).double()
    sizes = torch.column_stack([shares.sum(-1), shares]).abs().mean(0)
    return [size if math.isfinite(size) else None for size in sizes.tolist()]
