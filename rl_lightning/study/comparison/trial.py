"""What a worker does: train one arm and measure it. It reads and writes no files."""

import io
import math
import threading
import traceback
from typing import NamedTuple

import cloudpickle
import numpy as np
import torch
from lightning import Trainer

from rl_lightning import quiet
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks import AgentCallback, StopWhenSolved
from rl_lightning.core import checkpoint, fingerprint, saving
from rl_lightning.study.comparison.arms import Arm
from rl_lightning.study.rollouts import random_episodes
from rl_lightning.training import plan
from rl_lightning.types import NonFiniteError

RANDOM_STEPS = 2_000

# Arms in threads of one process would only take turns, and each would count the other's time.
_one_at_a_time = threading.Lock()


class Outcome(NamedTuple):
    steps: list[int]  # the same for every arm, from 0 to the budget
    curves: list[list[float]]  # [seeds, steps]: the greedy policy's true return
    final_returns: list[float]
    solved_at: list[int | None]
    scale: float | None  # see `_scales`
    term_scales: list[float | None]
    seconds: float
    code: fingerprint.Fingerprint  # these two are the arm's, when it was trained
    payments: list[str]
    episodes: dict[str, np.ndarray]  # of training, by column
    policy: bytes  # a checkpoint of the seed with the median final return


class Failure(NamedTuple):
    """Text, as the user's own exception might not survive the way back from a worker."""

    error: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        summary = " ".join("".join(traceback.format_exception_only(error)).split())
        return cls(summary, "".join(traceback.format_exception(error)))


def run_arm(arm: Arm | bytes) -> Outcome | Failure:
    """To a worker it comes as bytes, as an executor's own pickle may not carry the user's code."""
    with _one_at_a_time, quiet.libraries():
        try:
            return _train(cloudpickle.loads(arm) if isinstance(arm, bytes) else arm)
        except Exception as error:
            return Failure.of(error)


class _Untrained(AgentCallback):
    """The curve's point at step 0. Without it, a late first evaluation would count from there."""

    def on_train_start(self, trainer: Trainer, agent: Algorithm) -> None:
        self.scores = agent.session.evaluate(agent.eval_episodes).mean(1)


def _train(arm: Arm) -> Outcome:
    agent, untrained, solved = arm.build(), _Untrained(), StopWhenSolved(arm.threshold, stop=False)
    solved.vouches_for_best = False  # a study scores the last policies
    callbacks = [untrained] if arm.threshold is None else [untrained, solved]
    device = plan.device(arm.accelerator, agent.fit_workload())
    quiet.trainer(accelerator=device, callbacks=callbacks).fit(agent)
    steps, curves = _on_common_steps(agent, untrained.scores)
    final, episodes = agent.score(arm.final_episodes).mean(1), agent.session.episodes.table()
    if not all(np.isfinite(x).all() for x in (curves, final, *episodes.values())):
        raise NonFiniteError("some of this arm's returns are not finite")
    typical, policy = agent.member(int(final.argsort()[(len(final) - 1) // 2])), io.BytesIO()
    checkpoint.save_weights(saving.header(typical), typical.state_dict(), policy)
    scale, *term_scales = _scales(arm, agent)
    return Outcome(
        steps=steps,
        curves=curves.tolist(),
        final_returns=final.tolist(),
        solved_at=solved.solved_at or [None] * agent.seeds,
        scale=scale,
        term_scales=term_scales,
        seconds=round(agent.session.train_seconds, 3),
        code=fingerprint.constant(arm.code, agent.original_code, agent.fingerprint()),
        payments=arm.payments,
        episodes=episodes,
        policy=policy.getvalue(),
    )


def _on_common_steps(agent: Algorithm, untrained: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Evaluations fall at the ends of blocks, whose length differs between algorithms and seeds."""
    assert agent.total_steps
    best, common = agent.session.best, [*range(0, agent.total_steps, agent.eval_every)]
    common.append(agent.total_steps)
    steps = np.array([[0] * agent.seeds, *best.steps]).T
    scores = np.array([untrained, *best.scores]).T
    return common, np.array([np.interp(common, x, y) for x, y in zip(steps, scores)])


def _scales(arm: Arm, agent: Algorithm) -> list[float | None]:
    """The mean absolute payment for a random step: of the whole reward, then of each term."""
    episodes = random_episodes(arm.task, agent.actions, RANDOM_STEPS)
    shares = torch.cat([arm.reward.shares(steps, agent.gamma) for steps in episodes]).double()
    sizes = torch.column_stack([shares.sum(-1), shares]).abs().mean(0)
    return [size if math.isfinite(size) else None for size in sizes.tolist()]
