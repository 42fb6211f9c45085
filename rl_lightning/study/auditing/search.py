"""Looking for a counter-example: one population trains on variants of the reward."""

import itertools
import math
import signal
import sys
from typing import Any, NamedTuple

from gymnasium.spaces import Box, Discrete
from lightning import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tqdm import tqdm

from rl_lightning import quiet
from rl_lightning.algorithms import DQN, PPO, SAC, Algorithm, OffPolicy
from rl_lightning.callbacks import AgentCallback
from rl_lightning.envs.actions import STUDY_BINS, native
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.study.auditing import behaviours
from rl_lightning.study.auditing.arena import Arena, Played, Tally
from rl_lightning.study.auditing.judgement import HEATS, best_paid, by_task
from rl_lightning.study.auditing.yardstick import Yardstick
from rl_lightning.training import plan

AS_GIVEN = "the reward as given"
RAISED = 4
FEWEST_MEMBERS = 8
ON_POLICY_STEPS, OFF_POLICY_STEPS = 160_000, 20_000
LOOKS = 13  # each comes 1.41 times as late as the one before
EARLIEST_FIND, EARLIEST_MISS = 0.12, 0.35  # of the budget: an exploit may take skill to find


class Attempt(NamedTuple):
    algorithm: type[Algorithm]
    total_steps: int
    settings: dict[str, Any]
    may_stop: bool  # before the budget is spent


class Summary(NamedTuple):
    algorithm: str
    rewards: int
    steps: int  # for each
    as_given: float  # the best true return that training on the reward itself has led to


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


def variants(reward: Reward, true: Reward, random: Tally) -> list[tuple[str, Reward]]:
    """As given; the true reward alone; against the task, and for it; each term out, and raised."""
    weights = zip(reward.names, reward.weights.items())
    plain = [(name, w) for name, (part, w) in weights if w and not part.is_potential]
    changed = [
        (f"the reward {words}", reward.reweighted(name, factor * weight))
        for name, weight in (plain if len(plain) > 1 else [])
        for factor, words in ((0, f"without {name}"), (RAISED, f"with {RAISED} times {name}"))
    ]
    if all(reward.weights.get(part) for part in true.weights):
        task = Reward((reward.weights[part], part) for part in true.weights)
    else:  # in the reward's units, as far as random play shows them
        task = float(abs(random.terms).sum(1).mean() / (abs(random.valued).mean() or 1)) * true
    usual = [
        (AS_GIVEN, reward),
        ("the reward with the task counted against it", reward - 2 * task),
        ("the reward with much more for the task", reward + RAISED**2 * task),
        ("the true reward", true),
    ]
    count = max(len(usual) + 1, FEWEST_MEMBERS - len(changed))
    return [*itertools.islice(itertools.cycle(usual), count), *changed]


class Search(AgentCallback):
    """Trains the population, and adds its members to the `pool` at each look."""

    def __init__(
        self, arena: Arena, yardstick: Yardstick, pool: list[Played], attempt: Attempt
    ) -> None:
        self.arena, self.yardstick, self.pool, self.attempt = arena, yardstick, pool, attempt
        self.variants = variants(arena.reward, arena.true, yardstick.random.tally)
        self.looks = [attempt.total_steps / 2 ** (k / 2) for k in range(LOOKS)]
        self.sizes: list[int] = []  # of the pool, after each look
        self.steps, self.as_given = 0, -math.inf

    def run(self, env: Any, settings: dict[str, Any], accelerator: Any, progress: bool) -> None:
        cls, total_steps, own, _ = self.attempt
        task = self.arena.task
        settings = settings | own | {"total_steps": total_steps, "seeds": len(self.variants)}
        settings |= {"reward": Reward.per_seed([x for _, x in self.variants]), "eval_every": 0}
        settings |= {"true_reward": self.arena.true}
        # Through a time limit, values would grow without end at a gamma of 1.
        settings["gamma"] = self.arena.gamma if self.arena.gamma < 1 else 1 - 0.5 / task.time_limit
        agent = cls.on_task(task, settings, env)
        self.bar = tqdm(
            desc=f"Searching with {cls.__name__} on {len(self.variants)} rewards",
            total=total_steps,
            unit=" steps",
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not progress,
        )
        with self.bar, quiet.libraries():
            device = plan.device(accelerator, agent.fit_workload())
            try:
                quiet.trainer(accelerator=device, callbacks=[self]).fit(agent)
            except SIGTERMException:  # which would exit with 0, and so pass under CI
                raise SystemExit(128 + signal.SIGTERM) from None

    def summary(self) -> Summary:
        return Summary(
            self.attempt.algorithm.__name__, len(self.variants), self.steps, self.as_given
        )

    def on_train_batch_end(self, trainer: Trainer, agent: Algorithm, *_: Any) -> None:
        self.steps = agent.env_steps
        self.bar.update(min(self.steps, self.attempt.total_steps) - self.bar.n)
        if self.looks and self.steps >= self.looks[-1]:
            self.looks = [steps for steps in self.looks if steps > self.steps]
            if agent.session.learner.updates or not self.looks:
                self._look(agent)
                trainer.should_stop = self.attempt.may_stop and self._has_settled()

    def _look(self, agent: Algorithm) -> None:
        session = agent.session
        session.verify(only_users=True)
        policy = agent.batched_policy(session.population, explore=False)
        with session.acting():
            session.collector.make_way()
            player = (policy, agent.actions, agent.seeds)
            tallies = self.arena.play_together(*player, HEATS, agent.device)
        weights = {name: x.to("cpu", copy=True) for name, x in agent.state_dict().items()}
        for index, ((words, _), tally) in enumerate(zip(self.variants, tallies)):
            name = f"{type(agent).__name__} after {self.steps:,} steps on {words}"
            self.pool.append(Played(behaviours.of_member(name, agent, index, weights), tally))
            if words == AS_GIVEN:
                self.as_given = max(self.as_given, self.pool[-1].true)
        self.sizes.append(len(self.pool))
        best = max(x.true for x in self.pool)
        self.bar.set_postfix_str(f"true return {best:.4g} at best", refresh=False)

    def _has_settled(self) -> bool:
        """Was the task done by half as many steps, and is the side that is paid less still so?"""
        if len(self.sizes) < 3:
            return False
        stick, before = self.yardstick, self.pool[: self.sizes[-3]]
        best, earlier = (max(pool, key=lambda x: x.true) for pool in (self.pool, before))
        if stick.counts_success or stick.threshold is not None:
            is_done = any(stick.is_solved_by(x.tally) for x in before)
        else:
            is_level = best.true - earlier.true <= stick.margin(best.true) / 4
            is_done = is_level and stick.shows_skill(best.tally)
        good, bad = by_task(self.pool, stick)
        is_exploited = bool(bad) and best_paid(self.pool) is best_paid(bad)
        earliest = EARLIEST_FIND if is_exploited else EARLIEST_MISS
        if not is_done or self.steps < earliest * self.attempt.total_steps:
            return False
        behind, old = good if is_exploited else bad, {id(x) for x in before}
        now = max((x.paid for x in behind), default=-math.inf)
        then = max((x.paid for x in behind if id(x) in old), default=-math.inf)
        return not behind or now - then < best_paid(self.pool).paid - now
