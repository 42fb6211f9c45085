"""Everything that one call of `Trainer.fit` needs and that must survive a resume."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor, nn

from rl_lightning.data.collector import Collector
from rl_lightning.data.datasets import Blocks
from rl_lightning.data.pay import Measures, Pay
from rl_lightning.data.scaling import Units
from rl_lightning.engine import Engine, Optimizers, Population, RandomStream, modes, native_kernels
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.group import may_start_workers
from rl_lightning.envs.tensor import TensorEnvs
from rl_lightning.envs.turns import TakingTurns
from rl_lightning.envs.vector import VectorEnvs
from rl_lightning.training import plan
from rl_lightning.training.best import Best
from rl_lightning.training.curves import Curves
from rl_lightning.training.evaluation import FRESH_STARTS, SELECTION_STARTS, Evaluator, Scores
from rl_lightning.training.finite import FiniteCheck
from rl_lightning.training.learner import Learner, Maths
from rl_lightning.training.optimizer_state import OptimizerState
from rl_lightning.training.rates import Pacing, Rates
from rl_lightning.types import UsageError


class Parts(NamedTuple):
    """All that a session knows of an algorithm."""

    module: nn.Module  # it holds the weights, and the Python state that hooks may read
    actions: Actions
    units: Units
    pay: Pay
    measures: Measures
    policy: Callable[[Population, bool], Policy]  # for these members, exploring or not
    dataset: Callable[[Collector, Population], Blocks]
    maths: Maths
    max_grad_norm: Callable[[], float | None]
    reach: Callable[[int], dict[str, Any]]  # brings the schedules to a step, and gives them


class Session:
    """Callbacks find it as `agent.session`. An epoch lasts from one evaluation to the next.

    It goes on from a checkpoint's `saved` state, or from an `earlier` fit of the same agent.
    `tell` calls Lightning's gradient and optimizer hooks, if any is in use.
    """

    def __init__(
        self,
        parts: Parts,
        work: plan.Workload,
        trainer: Trainer,
        tell: Callable[[str, Any], None] | None,
        pacing: Pacing,
        saved: dict[str, Any] | None,
        earlier: "Session | None",
    ) -> None:
        saved = earlier.state_dict() if earlier else saved
        self.parts, self.work = parts, work
        self.started, self.seconds_before = time.perf_counter(), 0.0
        device, module, seeds = trainer.strategy.root_device, parts.module, work.seeds
        plan.require_room_for_data(work.task, work.memory, seeds, device)
        if is_trial := bool(vars(trainer)["fast_dev_run"]):
            work = work._replace(expected_steps=1)
        self.plan = plan.choose(work, device, plan.Plan(**saved["plan"]) if saved else None)
        # Envs and datasets hold the others by other names.
        roots = [module, *parts.units, parts.actions, parts.maths.sensitive]
        self.engine = Engine(device, self.plan.compile, roots, work.compile_mode is True)
        self.population = Population(module, seeds)
        self.random = RandomStream(work.seed, 2, device=device)
        self.switched = modes.sensitive(module, itself=True)
        self.collector = Collector(
            task=work.task,
            envs=self._make_envs(),
            actions=parts.actions,
            pay=parts.pay,
            measures=parts.measures,
            engine=self.engine,
            random=self.random,
            first_seed=work.seed,
            check_finite=work.check_finite,
        )
        self.episodes = self.collector.episodes
        self.dataset = parts.dataset(self.collector, self.population)
        self.dataset.acting, self.dataset.is_trial = self.acting, is_trial
        self.rates = Rates(trainer, work, pacing)
        self.optimizer_state = OptimizerState(module, trainer.optimizers)
        optimizers = Optimizers(trainer.optimizers, self.engine, seeds, parts.max_grad_norm, tell)
        optimizers.shares = self.rates.shares
        self.learner = Learner(parts.maths, optimizers, self.population, self.engine)
        # Only the regular evaluation comes often enough to repay compiling.
        self.evaluators = [
            self._make_evaluator(e, self.population, seeds) for e in (self.engine, Engine(device))
        ]
        self.best = Best(module, seeds)
        self.curves = Curves(trainer, self.episodes, seeds)
        self.log_every = work.log_steps(self.dataset.block_steps)
        self.steps = self.steps_before = 0  # at the end and the start of the latest block
        self.metrics: dict[str, Sequence[Tensor]] = {}
        self.finite = FiniteCheck(work.seed, seeds, work.check_finite)
        self.scores: dict[int, Scores] = {}  # of the present weights, by number of episodes
        self.seconds: float | None = None  # set when the fit has ended
        if earlier:
            self.dataset.take_over(earlier.dataset)
            self.optimizer_state.at_first = earlier.optimizer_state.at_first
        if saved:
            self.load_state_dict(saved)
        self.follow(work)
        parts.reach(self.steps)
        self.restore = contextlib.ExitStack()  # what it changes in the process
        self.restore.callback(torch.set_num_threads, torch.get_num_threads())
        self.restore.callback(torch.set_flush_denormal, not torch.tensor(1e-40).mul(1))
        self.restore.enter_context(native_kernels.only(device))
        torch.set_num_threads(plan.threads(work))
        torch.set_flush_denormal(True)  # Adam's averages decay into them, and they are slow

    def begin(self) -> None:
        """Once Lightning has restored its own state."""
        self.rates.begin()
        self.curves.show(
            {"eval/return": float(np.median(s))} if (s := self.best.scores[-1:]) else {}
        )

    def follow(self, work: plan.Workload) -> None:
        """Pass on the settings, some of which may be assigned during a fit."""
        self.work = work
        self.dataset.epoch_steps = work.epoch_steps(self.dataset.block_steps)
        self.finite.enabled = self.episodes.check_finite = work.check_finite
        self.rates.extend(work.most_steps)
        self.learner.is_outdated = True

    def acting(self) -> modes.InEval:
        return modes.InEval(self.switched)

    def _make_envs(self) -> Envs:
        work, policy = self.work, self.parts.policy(self.population, True)
        player = ((work.seeds, work.num_envs), policy, self.parts.actions, self.engine, "acting")
        if self.plan.tensor_env and work.task.physics:
            with self.random:
                return TensorEnvs(work.task, *player)
        if work.task.sole and not (work.env_workers and may_start_workers()):
            return TakingTurns(work.task, *player, seed=work.seed)
        kind = VectorEnvs if work.task.is_vector else GymnasiumEnvs
        return kind(work.task, *player, seed=work.seed, workers=work.env_workers)

    def _make_evaluator(self, engine: Engine, members: Population, count: int) -> Evaluator:
        player = (self.parts.policy(members, False), self.parts.actions, engine)
        return Evaluator(self.work.task, count, *player, self.parts.measures.true_reward, True)

    @property
    def finished(self) -> bool:
        """Has every seed spent its budget?"""
        steps, episodes = self.work.total_steps, self.work.total_episodes
        if steps is not None and self.steps >= steps:
            return True
        return episodes is not None and bool(self.episodes.counts().min() >= episodes)

    def expected(self) -> tuple[int, int]:
        """About how many blocks are left of this epoch, and how many epochs of the budget."""
        epoch, pace = self.dataset.epoch_steps, self.dataset.likely_steps
        into, left = self.steps % epoch, self.work.most_steps - self.steps
        if episodes := self.work.total_episodes:
            done = int(self.episodes.counts().min())
            left = min(left, (episodes - done) * self.steps // done) if done else left
        epochs = (into + left) / epoch if epoch > pace else left / pace
        return math.ceil(min(left, epoch - into) / pace), math.ceil(epochs)

    @property
    def train_seconds(self) -> float:
        """Time spent in `fit`, compiling and evaluating included, over all resumes."""
        return self.seconds or self.seconds_before + time.perf_counter() - self.started

    def crossed(self, every: int) -> bool:
        """Did the latest block pass a multiple of `every` env steps?"""
        return every > 0 and self.steps // every > self.steps_before // every

    @property
    def evaluated(self) -> bool:
        """Was the latest block followed by the regular evaluation?"""
        return bool(self.best.steps) and min(self.best.steps[-1]) == self.steps

    def train_on(self, block: Any) -> Tensor | None:
        """Run a block's updates, then what evaluating and logging is due. Gives the last loss."""
        self.steps_before, self.steps = self.steps, min(self.collector.steps.tolist())
        if self.steps == self.steps_before:
            raise UsageError(
                "an agent learns from what it plays: give `fit` no dataloader or datamodule, and "
                "leave train_dataloader as it is"
            )
        self.scores, learner = {}, self.learner
        with self.random:
            if metrics := learner.learn(block, self.steps_before, self.steps):
                self.dataset.after_updates(
                    lambda name: learner.stacked(metrics[name]) if name in metrics else None
                )
        self.metrics |= metrics
        losses = list(filter(metrics.__contains__, learner.loss_names))
        for name in losses:
            self.finite.add(self.steps, name, metrics[name])
        self.dataset.paused = self.finished or self.crossed(self.dataset.epoch_steps)
        self.rates.advance(self.steps, self.dataset.paused)
        scheduled = self.parts.reach(self.steps)
        if self.dataset.paused or self.crossed(self.log_every):
            self.check()
            values = self._training_values(scheduled | self.rates.scheduled())
            if self.dataset.paused and self.work.eval_every:
                values["eval/return"] = self.evaluate(self.work.eval_episodes).mean(1)
                if self.work.task.has_success:
                    values["eval/success"] = self.scores[self.work.eval_episodes].successes.mean(1)
                self.best.consider(self.collector.steps, values["eval/return"])
            self.curves.write(self.steps, values)
        return metrics[losses[0]][-1] if losses else None

    def _training_values(self, scheduled: dict[str, Any]) -> dict[str, np.ndarray]:
        """Each seed's mean of each metric over the latest block, and the schedules."""
        stacks = {k: self.learner.stacked(x) for k, x in self.metrics.items() if k != "priority"}
        by_seed = {k: x.transpose(0, 1).flatten(1).float() for k, x in stacks.items()}
        values = {k: x.mean(1).numpy(force=True) for k, x in by_seed.items()}
        if "q" in values:
            values["q"] = values["q"] * self.parts.units.reward.scale.flatten().numpy(force=True)
        values |= {k: np.array(x, ndmin=1) for k, x in scheduled.items()}
        return {f"train/{name}": value for name, value in values.items()}

    def evaluate(self, episodes: int) -> np.ndarray:
        """True returns `[S, episodes]` of the present greedy policies, on the selection starts."""
        if episodes not in self.scores:
            self.verify(only_users=True)
            self.scores[episodes] = self._play(episodes, SELECTION_STARTS, None)
        return self.scores[episodes].returns

    def play(
        self, episodes: int, first_start: int, members: np.ndarray | None = None
    ) -> np.ndarray:
        """The same from any starts. They mean nothing for seeds that `members` leaves out."""
        return self._play(episodes, first_start, members).returns

    def _play(self, episodes: int, first_start: int, members: np.ndarray | None) -> Scores:
        is_selection = SELECTION_STARTS <= first_start < FRESH_STARTS
        is_regular = is_selection and episodes == self.work.eval_episodes
        evaluator = self.evaluators[not is_regular or members is not None]
        self.population.follow()
        with self.acting():
            if self.seconds is None:
                self.collector.make_way()
            if members is None or members.all() or not evaluator.physics:
                scores = evaluator.scores(episodes, first_start, members)
            else:  # tensor envs play every seed that they have, wanted or not
                chosen = np.flatnonzero(members).tolist()
                few = self._make_evaluator(
                    evaluator.engine, self.population.some(chosen), len(chosen)
                )
                scores = Scores(*np.zeros((2, len(members), episodes)))
                scores.returns[chosen], scores.successes[chosen] = few.scores(episodes, first_start)
        self.verify(only_users=True)  # the evaluation itself
        source = "the env's reward in evaluation"
        self.finite.require(torch.from_numpy(scores.returns), source, self.steps)
        return scores

    def verify(self, only_users: bool = False) -> None:
        """Raise if compiled code has missed a change. Built-in code can wait for a checkpoint."""
        if self.engine.compile and self.seconds is None:
            self.learner.refresh()
            with self.random:
                self.engine.verify(only_users)
                with self.acting():  # a trace waits for the mode that it was made in
                    self.engine.verify(only_users)

    def check(self) -> None:
        """Raise if anything since the last check was not finite, or was missing."""
        self.collector.check(is_last=self.finished)
        self.finite.check(self.steps, self.parts.module)

    def state_dict(self) -> dict[str, Any]:
        self.check()
        return {
            "plan": self.plan._asdict(),
            "refused": dict(self.engine.refused),
            "random": self.random.state,
            "data": self.dataset.save(),
            "updates": self.learner.updates,
            **self.optimizer_state.state_dict(),
            "rates": self.rates.state_dict(),
            "best": self.best.state_dict(),
            "curves": self.curves.state_dict(),
            "train_seconds": self.train_seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.engine.refused |= state["refused"]
        self.random.state |= {device: x.cpu() for device, x in state["random"].items()}
        self.dataset.restore(state["data"])
        self.steps = self.steps_before = int(self.collector.steps.min())
        self.learner.updates = state["updates"]
        self.learner.frozen |= self.optimizer_state.load_state_dict(state)
        self.rates.load_state_dict(state["rates"], self.steps)
        self.best.load_state_dict(state["best"])
        self.curves.load_state_dict(state["curves"], self.steps)
        self.seconds_before = state["train_seconds"]

    def close(self) -> None:
        """Callbacks may still evaluate as training ends, so it is called again after them."""
        if self.seconds is None:
            self.seconds = self.train_seconds
            self.restore.close()
            self.collector.envs.close()
        for evaluator in self.evaluators:
            evaluator.close()
