"""The design of a study: its arms, each one checked before any of them trains."""

import itertools
import json
import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec

from rl_lightning import algorithms, user_code
from rl_lightning.algorithms import DQN, Algorithm
from rl_lightning.core.checkpoint import FUNCTIONS
from rl_lightning.core.fine_tuning import Start
from rl_lightning.core.fingerprint import Fingerprint
from rl_lightning.core.settings import (
    Count,
    Natural,
    Number,
    Seeds,
    checking,
    fitted,
    global_seed,
    names_taken,
)
from rl_lightning.core.stored import plain
from rl_lightning.data.carried import made_up_steps
from rl_lightning.engine import RandomStream
from rl_lightning.envs.actions import STUDY_BINS
from rl_lightning.envs.habits import KEPT
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward, RewardLike, resolve
from rl_lightning.rewards.text import anchor, retyped
from rl_lightning.study.comparison import naming
from rl_lightning.study.comparison.naming import WEIGHT
from rl_lightning.training import plan
from rl_lightning.training.evaluation import goal_of
from rl_lightning.types import EnvLike, UsageError

MAX_ARMS = 64
EVALUATIONS = 25

Rewards = Sequence[RewardLike] | Mapping[str, RewardLike]

NOT_IN_GRID = {
    *("env", "env_kwargs", "max_episode_steps", "seed", "seeds", "total_steps", "total_episodes"),
    *("eval_every", "eval_episodes", "final_episodes", "threshold", "accelerator"),
    *("true_reward", "env_copies", "init_from"),
}
"""With these varied, the arms' scores would not measure the same thing."""


@dataclass(frozen=True)
class Arm:
    """One reward with one point of the grid, and all that a worker needs to train it."""

    number: int  # from 1
    name: str | None  # if the user gave its reward one
    text: str  # the reward as it was typed, with the grid's weights
    is_text: bool  # or else `text` only describes it
    variant: dict[str, Any]  # its point of the grid, as plain data
    reward: Reward
    algorithm: type[Algorithm]
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    task: Task
    spec: EnvSpec | None  # an id may be registered in this process only
    accelerator: plan.Accelerator
    threshold: float | None
    final_episodes: int
    settings: dict[str, Any]  # as plain data, with every default filled in
    code: Fingerprint
    payments: list[str]  # for some made-up steps: they tell of a change that lies outside the code
    start: Start | None  # the checkpoint that it fine-tunes

    def build(self) -> Algorithm:
        if self.spec:
            gym.registry.setdefault(self.spec.id, self.spec)
        agent = self.algorithm.on_task(self.task, self.arguments, defaults=self.defaults)
        if self.start:
            self.start.apply(agent)
        return agent


class Design:
    """`compare` says what the arguments mean."""

    def __init__(self, env: EnvLike, rewards: Rewards, **settings: Any) -> None:
        if "reward" in settings:
            raise UsageError("each arm has its own reward; list them in rewards")
        if settings.pop("total_episodes", None) is not None:
            raise UsageError(
                "a study's budget is total_steps, not total_episodes, which would give some arms "
                "more steps than others"
            )
        self.lay_out(env, naming.named(rewards), **settings)

    @checking
    def lay_out(
        self,
        env: EnvLike,
        rewards: Any,
        /,
        *,
        algorithm: Any = None,
        grid: dict[str, Any] | None = None,
        seeds: Seeds = 8,
        seed: Natural | None = None,
        total_steps: Count = 30_000,
        eval_every: Count | None = None,
        final_episodes: Count = 100,
        threshold: Number | None = None,
        accelerator: plan.Accelerator = "auto",
        env_kwargs: dict[str, Any] | None = None,
        max_episode_steps: Count | None = None,
        init_from: Any = None,
        **settings: Any,
    ) -> None:
        """
        Args:
            algorithm: A built-in one, such as ppo, or file.py:Class; dqn by default.
            grid: Settings to cross with the rewards: gamma=0.95,0.99 algorithm=dqn,ppo, or a
                term's weight, as weight.near_pad=0,0.1,0.5.
            seeds: Independent agents in each arm.
            total_steps: The budget in env steps a seed. Every arm spends all of it.
            eval_every: Env steps between a curve's points; a 25th of the budget by default.
            final_episodes: Episodes in real Gymnasium for each seed's final return.
            threshold: The true return that counts as solved; the env's own by default.
            accelerator: cpu or gpu; "auto" takes the faster one for the job.
            init_from: A checkpoint or run folder that every arm fine-tunes.
        """
        seed = global_seed() if seed is None else seed
        base = settings | ({} if algorithm in (None, DQN) else {"algorithm": algorithm})
        points = _points(grid or {}, base, len(rewards))
        self.env, self.has_one_reward = env, len(rewards) == 1
        self.seeds, self.total_steps, self.accelerator = seeds, total_steps, accelerator
        self.eval_every = eval_every or math.ceil(total_steps / EVALUATIONS)
        trying = settings.get("action_mask", True), settings.get("env_copies", "auto")
        self.task = Task.of(env, env_kwargs, max_episode_steps, *trying)
        self.true_reward = resolve(settings.get("true_reward", "env"))
        usual = goal_of(self.task, self.true_reward).threshold
        self.threshold = usual if threshold is None else threshold
        self.final_episodes, self.start = final_episodes, init_from and Start.read(init_from)
        base |= {"seeds": seeds, "total_steps": total_steps, "eval_every": self.eval_every}
        base |= {"env_kwargs": env_kwargs} if env_kwargs else {}
        base |= {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
        self.arms = [
            self._arm(k + 1, env, title, reward, point, base | point | {"seed": seed + k * seeds})
            for k, ((title, reward), point) in enumerate(itertools.product(rewards, points))
        ]

    def _arm(
        self,
        number: int,
        env: EnvLike,
        title: str | None,
        given: Any,
        point: dict[str, Any],
        settings: dict[str, Any],
    ) -> Arm:
        reward = resolve(given).require_one("an arm, whose seeds are all alike,")
        for key in (key for key in point if key.startswith(WEIGHT)):
            weight = fitted(key, settings.pop(key), Number)
            reward = reward.reweighted(key.removeprefix(WEIGHT), weight)
            given = isinstance(given, str) and retyped(given, reward) or reward
        cls = algorithms.find(settings.pop("algorithm", DQN))
        needs_bins = issubclass(cls, DQN) and isinstance(self.task.action_space, gym.spaces.Box)
        if needs_bins and settings.get("action_bins") is None:
            settings["action_bins"] = STUDY_BINS
        if self.start:
            settings |= self.start.settings(cls, names_taken(cls), settings)
        try:
            if self.stays_here:  # it mustn't be opened again
                agent = cls.on_task(self.task, {"reward": reward, **settings}, env)
            else:
                agent = cls(env, reward=reward, **settings)
        except TypeError as error:
            _, is_unknown, name = str(error).partition("got an unexpected keyword argument ")
            if not is_unknown:
                raise
            raise UsageError(f"{cls.__name__} has no setting {name}") from None
        if self.start:
            self.start.apply(agent)
        plan.require_room_for_data(
            agent.task, agent.memory_needed(), self.seeds, torch.device("cpu")
        )
        with RandomStream(0):
            payments = reward(made_up_steps(agent.task, agent.actions, 32), agent.gamma)
        is_file = isinstance(env, str) and user_code.is_reference(env)
        described = {
            "algorithm": cls.__name__,
            **agent.settings,
            **{
                k: user_code.absolute(settings[k])
                for k in FUNCTIONS
                if isinstance(settings.get(k), str)
            },
            "env": user_code.absolute(str(env)) if is_file else agent.task.name,
            "reward": anchor(given) if isinstance(given, str) else str(reward),
            "true_reward": str(self.true_reward),
            "init_from": self.start and self.start.path,
            "threshold": self.threshold,
            "final_episodes": self.final_episodes,
        }
        arm = Arm(
            number=number,
            name=title,
            text=given if isinstance(given, str) else str(reward),
            is_text=isinstance(given, str),
            variant=_plain({key: getattr(x, "__name__", x) for key, x in point.items()}),
            reward=reward,
            algorithm=cls,
            arguments=agent.arguments,
            defaults=agent.defaults,
            task=agent.task,
            spec=gym.registry.get(env) if isinstance(env, str) else None,
            accelerator=self.accelerator,
            threshold=self.threshold,
            final_episodes=self.final_episodes,
            settings=_plain(described),
            code=agent.original_code,
            payments=[f"{x:.4g}" for x in payments.tolist()],
            start=self.start or None,
        )
        try:
            if not self.stays_here:
                cloudpickle.dumps(arm)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"the arm {arm.text!r} can't be sent to a worker: {error}") from None
        return arm

    def _labelled(self, texts: Sequence[str]) -> list[str]:
        named = zip(self.arms, texts)
        return [
            naming.label(arm.name, text, arm.variant, self.has_one_reward) for arm, text in named
        ]

    @property
    def stays_here(self) -> bool:
        """Must its arms train in this process, one after another?"""
        return self.task.habits.why_one in (*KEPT, "asked", "once")

    @property
    def labels(self) -> list[str]:
        """A name for each arm, numbered where two would share one."""
        return naming.numbered(self._labelled([arm.text for arm in self.arms]))

    @property
    def captions(self) -> list[str]:
        """The same for a legend: terms go by their names, without their files' paths."""
        return self._labelled(naming.briefly([arm.reward for arm in self.arms]))


def _points(grid: Mapping[str, Any], base: Mapping[str, Any], rewards: int) -> list[dict[str, Any]]:
    for name, values in grid.items():
        if name in ("reward", "rewards"):
            raise UsageError("the grid is crossed with the rewards; list them in rewards")
        if name in NOT_IN_GRID:
            raise UsageError(f"{name} can't be in the grid: it must be the same for every arm")
        if name in base:
            raise UsageError(f"{name} is both set and in the grid; drop one")
        if not isinstance(name, str) or not isinstance(values, list | tuple) or not values:
            raise UsageError(f"the grid's {name} must be a list of values, not {values!r}")
    count = rewards * math.prod(map(len, grid.values()))
    if not 2 <= count <= MAX_ARMS:
        raise UsageError(
            f"a study needs from 2 to {MAX_ARMS} arms, and these rewards and grid make {count:,}"
        )
    return [dict(zip(grid, values)) for values in itertools.product(*grid.values())]


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """As strict JSON gives them back: code by its name, and infinities as text."""
    return json.loads(json.dumps(plain(settings)), parse_constant=str)
