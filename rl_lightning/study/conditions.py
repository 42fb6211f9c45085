"""What all the runs of a study have in common, and one such run: checked, and fit to be sent."""

import json
import pickle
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
    Number,
    fitted,
    names_taken,
)
from rl_lightning.core.stored import plain
from rl_lightning.data.carried import made_up_steps
from rl_lightning.engine import RandomStream
from rl_lightning.envs.actions import STUDY_BINS
from rl_lightning.envs.habits import KEPT
from rl_lightning.envs.task import Task
from rl_lightning.per_seed import PerSeed
from rl_lightning.rewards import Reward, resolve
from rl_lightning.rewards.text import anchor, retyped
from rl_lightning.training import plan
from rl_lightning.training.evaluation import goal_of
from rl_lightning.types import EnvLike, UsageError

WEIGHT = "weight."  # begins the name of a term's weight, as a setting
NEVER_VARIED = {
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


class Conditions:
    """`settings` are the algorithm's, with `seeds` and `total_steps`."""

    def __init__(
        self,
        env: EnvLike,
        settings: dict[str, Any],
        *,
        final_episodes: int,
        threshold: float | None,
        accelerator: plan.Accelerator,
    ) -> None:
        self.base = base = dict(settings)
        if base.pop("total_episodes", None) is not None:
            raise UsageError(
                "a study's budget is total_steps, not total_episodes, which would give some arms "
                "more steps than others"
            )
        init_from, shaping = base.pop("init_from", None), ("env_kwargs", "max_episode_steps")
        for name in shaping:
            if not base.get(name):
                base.pop(name, None)
        self.env, self.accelerator, self.final_episodes = env, accelerator, final_episodes
        self.seeds, self.total_steps = base["seeds"], base["total_steps"]
        trying = base.get("action_mask", True), base.get("env_copies", "auto")
        self.task = Task.of(env, base.get(shaping[0]), base.get(shaping[1]), *trying)
        self.true_reward = resolve(base.get("true_reward", "env"))
        usual = goal_of(self.task, self.true_reward).threshold
        self.threshold = usual if threshold is None else threshold
        self.start = Start.read(init_from) if init_from else None

    def arm(
        self,
        number: int,
        title: str | None,
        given: Any,
        point: dict[str, Any],
        own: dict[str, Any],
    ) -> Arm:
        """`given` is its reward. Its `point` and its `own` settings lie over the common ones."""
        env, settings = self.env, self.base | point | own
        for name in (name for name, value in settings.items() if PerSeed.read(value)):
            raise UsageError(f"an arm, whose seeds are all alike, takes one {name}, not a PerSeed")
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
                if user_code.is_reference(str(settings.get(k)))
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
            variant=as_json({key: getattr(x, "__name__", x) for key, x in point.items()}),
            reward=reward,
            algorithm=cls,
            arguments=agent.arguments,
            defaults=agent.defaults,
            task=agent.task,
            spec=gym.registry.get(env) if isinstance(env, str) else None,
            accelerator=self.accelerator,
            threshold=self.threshold,
            final_episodes=self.final_episodes,
            settings=as_json(described),
            code=agent.original_code,
            payments=[f"{x:.4g}" for x in payments.tolist()],
            start=self.start,
        )
        try:
            if not self.stays_here:
                cloudpickle.dumps(arm)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(f"the arm {arm.text!r} can't be sent to a worker: {error}") from None
        return arm

    @property
    def stays_here(self) -> bool:
        """Must its arms train in this process, one after another?"""
        return self.task.habits.why_one in (*KEPT, "asked", "once")


def as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """As strict JSON gives them back: code by its name, and infinities as text."""
    return json.loads(json.dumps(plain(settings)), parse_constant=str)
