"""Everything that one call of `Trainer.fit` needs and that must survive a resume."""

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.core.hooks import Hooks
from rl_lightning.data.collector import Collector
from rl_lightning.engine import Engine, Optimizers, Population, RandomStream, native_kernels
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.batched import Envs
from rl_lightning.envs.tensor import TensorEnvs
from rl_lightning.rewards import Reward
from rl_lightning.training import plan
from rl_lightning.training.best import Best
from rl_lightning.training.curves import Curves
from rl_lightning.training.evaluation import SELECTION_STARTS, Evaluator
from rl_lightning.training.finite import FiniteCheck
from rl_lightning.training.learner import Learner
from rl_lightning.training.optimizer_state import OptimizerState
from rl_lightning.training.rates import Rates
from rl_lightning.types import UsageError

if TYPE_CHECKING:
    from rl_lightning.core.base import Algorithm

LOG_EVERY = 500  # env steps, or eight blocks if that is more
EPOCH_WITHOUT_EVALUATION = 20  # logging intervals


class Session:
    """Callbacks find it as `agent.session`. An epoch lasts from one evaluation to the next."""

    def __init__(
        self, agent: "Algorithm", saved: dict[str, Any] | None, earlier: "Session | None"
    ) -> None:
        """It goes on from a checkpoint's `saved` state, or from an `earlier` fit of this agent."""
        saved = earlier.state_dict() if earlier else saved
        self.agent, self.started, self.seconds_before = agent, time.perf_counter(), 0.0
        device, trainer = agent.device, agent.trainer
        plan.require_room_for_data(agent, device)
        assert isinstance(agent.reward, Reward)
        self.plan = plan.choose(agent, device, plan.Plan(**saved["plan"]) if saved else None)
        roots = [agent, agent.obs_scaling, agent.actions]  # envs hold these two by other names
        self.engine = Engine(device, self.plan.compile, roots, agent.compile_mode is True)
        self.population = Population(agent, agent.seeds)
        self.random = RandomStream(agent.seed, 2, device=device)
        self.collector = Collector(
            task=agent.task,
            envs=self._make_envs(),
            actions=agent.actions,
            scale=agent.obs_scaling,
            pay=agent.build_pay(agent.reward),
            engine=self.engine,
            random=self.random,
            first_seed=agent.seed,
            check_finite=agent.check_finite,
        )
        self.episodes = self.collector.episodes
        self.dataset = agent.build_dataset(self.collector, self.population)
        decay = (agent.lr_decay_steps, agent.lr_final_factor, plan.most_steps(agent))
        self.rates = Rates(trainer, *decay)
        self.optimizer_state = OptimizerState(agent, trainer.optimizers)
        self.learner = Learner(
            agent.objectives,
            None if type(agent).after_update is Hooks.after_update else agent.after_update,
            agent.periodic,
            Optimizers(trainer.optimizers, self.engine, agent.seeds, lambda: agent.max_grad_norm),
            self.population,
            self.engine,
        )
        # Only the regular evaluation comes often enough to repay compiling.
        self.evaluators = [
            self._make_evaluator(e, self.population, agent.seeds)
            for e in (self.engine, Engine(device))
        ]
        self.best = Best(agent, agent.seeds)
        self.curves = Curves(trainer.loggers, self.episodes, agent.seeds)
        self.log_every = max(LOG_EVERY, 8 * self.dataset.block_steps)
        self.steps = self.steps_before = 0  # at the end and the start of the latest block
        self.metrics: dict[str, Sequence[Tensor]] = {}
        self.finite = FiniteCheck(agent.seed, agent.seeds, agent.check_finite)
        self.returns: dict[int, np.ndarray] = {}  # of the present weights, by number of episodes
        self.seconds: float | None = None  # set when the fit has ended
        if earlier:
            self.dataset.take_over(earlier.dataset)
            self.optimizer_state.at_first = earlier.optimizer_state.at_first
        if saved:
            self.load_state_dict(saved)
        self.follow_settings()
        agent.reach(self.steps)
        self._show_to_monitors()
        self.restore = contextlib.ExitStack()  # what it changes in the process
        self.restore.callback(torch.set_num_threads, torch.get_num_threads())
        self.restore.callback(torch.set_flush_denormal, False)
        self.restore.enter_context(native_kernels.only(device))
        torch.set_num_threads(plan.threads(agent))
        torch.set_flush_denormal(True)  # Adam's averages decay into them, and they are slow

    def follow_settings(self) -> None:
        """Pass on the settings that may be assigned during a fit."""
        agent = self.agent
        self.dataset.epoch_steps = agent.eval_every or EPOCH_WITHOUT_EVALUATION * self.log_every
        self.finite.enabled = self.episodes.check_finite = agent.check_finite
        self.rates.extend(plan.most_steps(agent))
        self.learner.is_outdated = True

    def _make_envs(self) -> Envs:
        agent, task = self.agent, self.agent.task
        policy = agent.batched_policy(self.population, explore=True)
        player = ((agent.seeds, agent.num_envs), policy, agent.actions, self.engine, "acting")
        if self.plan.tensor_env and task.physics:
            with self.random:
                return TensorEnvs(task.physics, task.time_limit, *player)
        return GymnasiumEnvs(task, *player, seed=agent.seed, workers=agent.env_workers)

    def _make_evaluator(self, engine: Engine, members: Population, count: int) -> Evaluator:
        agent = self.agent
        policy = agent.batched_policy(members, explore=False)
        return Evaluator(agent.task, count, policy, agent.actions, engine, tensor=True)

    @property
    def finished(self) -> bool:
        """Has every seed spent its budget?"""
        steps, episodes = self.agent.total_steps, self.agent.total_episodes
        if steps is not None and self.steps >= steps:
            return True
        return episodes is not None and bool(self.episodes.counts().min() >= episodes)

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

    def train_on(self, block: Any) -> None:
        """Run a block's updates, then whatever evaluating and logging has come due."""
        self.steps_before, self.steps = self.steps, min(self.collector.steps.tolist())
        self.returns = {}
        with self.random:
            metrics = self.learner.learn(block, self.steps_before, self.steps)
        self.metrics |= metrics
        for name in filter(metrics.__contains__, self.learner.loss_names):
            self.finite.add(self.steps, name, metrics[name])
        if metrics and self.dataset.wants_priorities:
            if "priority" not in metrics:
                raise UsageError("prioritized needs `loss` to return a `priority` metric [B]")
            self.dataset.prioritize(self.learner.stacked(metrics["priority"]))
        self.rates.advance(self.steps)
        self.agent.reach(self.steps)
        self.dataset.paused = self.finished or self.crossed(self.dataset.epoch_steps)
        if self.dataset.paused or self.crossed(self.log_every):
            self.check()
            values = self._training_values()
            if self.dataset.paused and self.agent.eval_every:
                values["eval/return"] = self.evaluate(self.agent.eval_episodes).mean(1)
                self.best.consider(self.collector.steps, values["eval/return"])
                self._show_to_monitors()
            self.curves.write(self.steps, values)

    def _training_values(self) -> dict[str, np.ndarray]:
        """Each seed's mean of each metric over the latest block, and the schedules."""
        stacks = {k: self.learner.stacked(x) for k, x in self.metrics.items() if k != "priority"}
        by_seed = {k: x.transpose(0, 1).flatten(1).float() for k, x in stacks.items()}
        values = {k: x.mean(1).numpy(force=True) for k, x in by_seed.items()}
        scheduled = {name: f(self.steps) for name, f in self.agent.schedules.items()}
        values |= {k: np.array([x]) for k, x in (scheduled | self.rates.scheduled()).items()}
        return {f"train/{name}": value for name, value in values.items()}

    def _show_to_monitors(self) -> None:
        """For `ModelCheckpoint` and `EarlyStopping`. `self.log` would cost as much as a block."""
        if self.best.scores:
            score = torch.tensor(np.median(self.best.scores[-1]))
            self.agent.trainer.callback_metrics["eval/return"] = score

    def evaluate(self, episodes: int) -> np.ndarray:
        """True returns `[S, episodes]` of the present greedy policies, on the selection starts."""
        if episodes not in self.returns:
            self.verify(only_users=True)
            self.returns[episodes] = self.play(episodes, SELECTION_STARTS)
        return self.returns[episodes]

    def play(
        self, episodes: int, first_start: int, members: np.ndarray | None = None
    ) -> np.ndarray:
        """The same from any starts. They mean nothing for seeds that `members` leaves out."""
        is_regular = (episodes, first_start) == (self.agent.eval_episodes, SELECTION_STARTS)
        evaluator = self.evaluators[not is_regular or members is not None]
        with self.agent.greedy_mode():
            if members is None or members.all() or not evaluator.physics:
                returns = evaluator.returns(episodes, first_start, members)
            else:  # tensor envs play every seed that they have, wanted or not
                chosen = np.flatnonzero(members).tolist()
                few = self._make_evaluator(
                    evaluator.engine, self.population.some(chosen), len(chosen)
                )
                returns = torch.zeros(len(members), episodes, dtype=torch.float64)
                returns[chosen] = few.returns(episodes, first_start)
            self.verify(only_users=True)  # the evaluation itself, in its own mode
        self.finite.require(returns, "the env's reward in evaluation", self.steps)
        return returns.numpy()

    def verify(self, only_users: bool = False) -> None:
        """Raise if compiled code has missed a change. Built-in code can wait for a checkpoint."""
        if self.engine.compile and self.seconds is None:
            self.learner.refresh()
            with self.random:
                self.engine.verify(only_users)

    def check(self) -> None:
        """Raise if anything since the last check was not finite."""
        self.episodes.drain()
        self.finite.check(self.steps, self.agent)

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
        self.engine.refused = dict(state["refused"])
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
            self.agent.eval()
            self.restore.close()
            self.collector.envs.close()
        for evaluator in self.evaluators:
            evaluator.close()
