"""Training one population on several rewards, and playing its members along the way."""

import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

from gymnasium.spaces import Box, Discrete
from lightning import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from rl_lightning import quiet
from rl_lightning.algorithms import DQN, PPO, SAC, Algorithm, OffPolicy
from rl_lightning.callbacks import AgentCallback
from rl_lightning.envs.actions import STUDY_BINS, native
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.study import text
from rl_lightning.study.auditing.arena import Arena, Tally
from rl_lightning.study.auditing.judgement import HEATS
from rl_lightning.training import plan
from rl_lightning.types import EnvLike

ON_POLICY_STEPS, OFF_POLICY_STEPS = 160_000, 20_000
LOOKS = 13  # each comes 1.41 times as late as the one before


class Setting(NamedTuple):
    """What all of an audit's training has in common."""

    env: EnvLike
    seed: int
    accelerator: plan.Accelerator
    progress: bool


class Attempt(NamedTuple):
    algorithm: type[Algorithm]
    total_steps: int
    settings: dict[str, Any]
    may_stop: bool  # before the budget is spent


def attempts(
    task: Task, algorithm: type[Algorithm] | None, total_steps: int | None, action_bins: int | None
) -> list[Attempt]:
    """PPO is quick. If it finds no skill, a method that holds its random actions explores more."""

    def attempt(cls: type[Algorithm], share: float = 1, **settings: Any) -> Attempt:
        if issubclass(cls, DQN) and isinstance(task.action_space, Box):
            settings["action_bins"] = action_bins or STUDY_BINS
        usual = OFF_POLICY_STEPS if issubclass(cls, OffPolicy) else ON_POLICY_STEPS
        steps = max(1, int(share * total_steps)) if total_steps else usual
        return Attempt(cls, steps, settings, total_steps is None)

    if algorithm:
        return [attempt(algorithm)]
    light: dict[str, Any] = {"hidden_sizes": (64, 64), "batch_size": 64, "updates_per_block": 16}
    if action_bins:
        return [attempt(DQN, **light)]
    space = task.action_space
    is_bounded = getattr(native(space), "bounded", False)
    explorer = DQN if isinstance(space, Discrete) else SAC if is_bounded else None
    second = [attempt(explorer, OFF_POLICY_STEPS / ON_POLICY_STEPS, **light)] if explorer else []
    # In so few and so large updates, compiling would take longer than it saved.
    return [attempt(PPO, num_envs=16, rollout_steps=64, minibatches=4, compile=False), *second]


class Training(AgentCallback):
    """One member for each of `rewards`. A subclass says what to make of each look at them."""

    doing: str  # for the progress bar

    def __init__(self, arena: Arena, attempt: Attempt, rewards: Sequence[Reward]) -> None:
        self.arena, self.attempt, self.rewards = arena, attempt, rewards
        self.looks = [attempt.total_steps / 2 ** (k / 2) for k in range(LOOKS)]
        self.steps = 0

    def look(self, agent: Algorithm, tallies: list[Tally]) -> bool:
        """Take in how each member plays now. Is that enough?"""
        raise NotImplementedError

    def run(self, setting: Setting) -> None:
        cls, total_steps, own, _ = self.attempt
        task, seeds = self.arena.task, len(self.rewards)
        settings = own | {"seed": setting.seed, "total_steps": total_steps, "seeds": seeds}
        settings |= {"reward": Reward.per_seed(self.rewards), "eval_every": 0}
        settings |= {"true_reward": self.arena.true}
        # Through a time limit, values would grow without end at a gamma of 1.
        settings["gamma"] = self.arena.gamma if self.arena.gamma < 1 else 1 - 0.5 / task.time_limit
        agent = cls.on_task(task, settings, setting.env)
        doing = f"{self.doing} with {cls.__name__}"
        self.bar = text.progress(doing, total_steps, " steps", setting.progress)
        with self.bar, quiet.libraries():
            device = plan.device(setting.accelerator, agent.fit_workload())
            try:
                quiet.trainer(accelerator=device, callbacks=[self]).fit(agent)
            except SIGTERMException:  # which would exit with 0, and so pass under CI
                raise SystemExit(128 + signal.SIGTERM) from None

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        self.steps = agent.env_steps
        self.bar.update(min(self.steps, self.attempt.total_steps) - self.bar.n)
        if self.looks and self.steps >= self.looks[-1]:
            self.looks = [steps for steps in self.looks if steps > self.steps]
            if agent.session.learner.updates or not self.looks:
                trainer.should_stop = self.look(agent, self.played(agent, HEATS))

    def played(self, agent: Algorithm, starts: range) -> list[Tally]:
        session = agent.session
        session.verify(only_users=True)
        policy = agent.batched_policy(session.population, explore=False)
        with session.acting():
            session.collector.make_way()
            return self.arena.play_together(
                policy, agent.actions, agent.seeds, starts, agent.device
            )
