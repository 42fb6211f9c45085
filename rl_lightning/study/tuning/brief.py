"""What a search is asked to do, checked before any of it trains."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from rl_lightning import algorithms, user_code
from rl_lightning.algorithms import Algorithm, OffPolicy
from rl_lightning.core import config, own_rates
from rl_lightning.core.settings import (
    Count,
    Natural,
    Number,
    Positive,
    Within,
    checking,
    fitted,
    global_seed,
    names_taken,
)
from rl_lightning.core.stored import NotStored, placeholder
from rl_lightning.per_seed import PerSeed
from rl_lightning.rewards import Reward, RewardLike
from rl_lightning.rewards.builtin import is_built_in
from rl_lightning.rewards.text import retyped
from rl_lightning.study.conditions import NEVER_VARIED, WEIGHT, Arm, Conditions, as_json
from rl_lightning.study.tuning import space
from rl_lightning.study.tuning.space import Range
from rl_lightning.training import plan
from rl_lightning.types import EnvLike, UsageError

TRIALS, MAX_TRIALS = 64, 10_000
OFF_POLICY_STEPS, ON_POLICY_STEPS = 30_000, 100_000
TENSOR_EPISODES, GYMNASIUM_EPISODES = 32, 4  # in each of a trial's evaluations

Point = dict[str, Any]
"""Values of the settings that are searched. The empty one stands for the starting settings."""


class Brief(Conditions):
    @checking
    def __init__(
        self,
        algorithm: Any,
        env: EnvLike,
        search: Any = None,
        *,
        reward: RewardLike = "env",
        trials: Annotated[int, Within("a whole number, 1 to 10,000", 1, MAX_TRIALS)] | None = None,
        minutes: Positive | None = None,
        seeds: Annotated[int, Within("a whole number from 1 to 1,024", 1, 1_024)] = 3,
        total_steps: Count | None = None,
        objective: Literal["final", "area"] = "final",
        prune: bool = True,
        audit: bool = True,
        confirm_seeds: Annotated[int, Within("a whole number, 4 to 1,024", 4, 1_024)] = 10,
        trial_episodes: Count | None = None,
        final_episodes: Count = 100,
        population: Count = 48,
        seed: Natural | None = None,
        accelerator: plan.Accelerator = "auto",
        init_from: Any = None,
        fixed: Collection[str] | None = None,
        **settings: Any,
    ) -> None:
        """
        Args:
            search: Ranges and choices: lr=1e-4..1e-2 weight.near=0..1 n_step=1,3,5. By default,
                the algorithm's usual space, less the settings that you give.
            trials: How many settings to try; 64 if there is no other budget.
            minutes: Begin no round of trials that would end later than this. The first one always
                runs, and the confirmation follows.
            seeds: Independent agents in each trial.
            total_steps: Env steps a seed; 30,000 with replay, and 100,000 without.
            objective: Which true return to raise: "final", or the "area" under its curve.
            prune: Drop a trial that starts worse than any of the best so far did.
            audit: If weights are searched, audit the winner's, and lower one that is exploited.
            trial_episodes: In each of a trial's ten evaluations; 4, or 32 on a tensor env.
            confirm_seeds: Fresh seeds for the winner, and as many for the starting settings.
            final_episodes: Episodes in real Gymnasium for each of those seeds' final return.
            population: The most seeds to train as one batch. Fewer keep more workers busy.
            seed: Decides the whole search.
            accelerator: cpu or gpu; "auto" takes the faster one for the job.
            init_from: A checkpoint or run folder that every trial fine-tunes.
            fixed: The settings to keep out of the usual space; by default, all that are given.
        """
        self.algorithm, self.cls = algorithm, algorithms.find(algorithm)
        usual_steps = OFF_POLICY_STEPS if issubclass(self.cls, OffPolicy) else ON_POLICY_STEPS
        common = {"seeds": seeds, "total_steps": total_steps or usual_steps, "init_from": init_from}
        super().__init__(
            env,
            settings | common | {"algorithm": self.cls},
            final_episodes=final_episodes,
            threshold=None,
            accelerator=accelerator,
        )
        self.reward, self.given, self.minutes = reward, settings, minutes
        self.trials = trials or (MAX_TRIALS if minutes else TRIALS)
        self.objective, self.prune, self.confirm_seeds = objective, prune, confirm_seeds
        self.population, self.seed = population, global_seed() if seed is None else seed
        usual_episodes = TENSOR_EPISODES if self.task.physics else GYMNASIUM_EPISODES
        self.episodes = trial_episodes or usual_episodes
        self.starting = self.arm(1, None, reward, {}, {"seed": 0})
        if search is None:
            search = self._usual_space(settings if fixed is None else fixed)
        self.space = space.read(search)
        self.batched = {name for name in self.space if self._admit(name)}
        self.audits = audit and any(name.startswith(WEIGHT) for name in self.space)

    def _usual_space(self, fixed: Collection[str]) -> dict[str, Any]:
        free = self.starting.arguments.keys() - fixed
        if usual := {k: x for k, x in space.usual(self.cls, self.task).items() if k in free}:
            return usual
        raise UsageError("you have set all that is usually searched; say what to search")

    def _admit(self, name: str) -> bool:
        """Can trials that differ in it train as one population? Raises if it can't be searched."""
        own, ends = self.space[name], self.space[name].values
        if name in (*NEVER_VARIED, "algorithm", "reward"):
            raise UsageError(f"{name} can't be searched: it must be the same for every trial")
        known = names_taken(self.cls) | {WEIGHT + term for term in self.starting.reward.names}
        if name not in known:
            terms = f" The reward's terms are {', '.join(self.starting.reward.names)}."
            raise UsageError(
                f"there is no setting {name!r} to search.{user_code.suggest(name, known)}"
                + terms * name.startswith(WEIGHT)
            )
        if name.startswith(WEIGHT):
            for value in ends:
                self.reward_as_given({name: value})
            is_float = True
        else:
            built = [self.agent({name: value}).settings[name] for value in ends]
            is_float = all(type(value) is float for value in built)
            # Without an annotation, its default tells what it is.
            is_float |= type(self.starting.arguments.get(name)) is float and isinstance(own, Range)
        if isinstance(own, Range):
            self.space[name] = own._replace(is_whole=not is_float)
        try:
            if is_float and not name.startswith(WEIGHT):
                both = self.agent({name: PerSeed(*ends[:2]), "seeds": 2})
                own_rates.configured(both, both.configure_optimizers)
        except UsageError:
            return False
        return is_float

    def agent(self, point: Point) -> Algorithm:
        """One seed of it, to be looked at."""
        return self._as_arm(self._split(point)[0], seeds=1).build()

    def _split(self, point: Point) -> tuple[Point, Reward]:
        """The algorithm's settings, and the reward."""
        reward = self.starting.reward
        for name in (name for name in point if name.startswith(WEIGHT)):
            weight = (
                point[name]
                if isinstance(point[name], PerSeed)
                else fitted(name, point[name], Number)
            )
            reward = reward.reweighted(name.removeprefix(WEIGHT), weight)
        return {k: x for k, x in point.items() if not k.startswith(WEIGHT)}, reward

    def _as_arm(self, settings: Point, **common: Any) -> Arm:
        arguments = self.starting.arguments | common | settings
        defaults = {k: x for k, x in self.starting.defaults.items() if k not in common | settings}
        return dataclasses.replace(self.starting, arguments=arguments, defaults=defaults)

    def shape_of(self, point: Point) -> list[Any]:
        """Points of one shape can train as one population."""
        return [x if name not in self.batched else name for name, x in point.items()]

    def population_of(self, points: Sequence[Point], seeds: int, first_seed: int) -> Arm:
        """So many seeds of each of these points, which have one shape."""
        merged = dict(points[0])
        for name in self.batched.intersection(merged):
            merged[name] = PerSeed(*(point[name] for point in points for _ in range(seeds)))
        settings, reward = self._split(merged)
        common = {"seeds": len(points) * seeds, "seed": first_seed, "reward": reward}
        watched = {"eval_every": 0, "eval_episodes": self.episodes, "check_finite": False}
        return self._as_arm(settings, **common | watched)

    def reward_of(self, point: Point) -> Reward:
        return self._split(point)[1]

    def reward_as_given(self, point: Point) -> str | Reward:
        """Its reward as text, wherever it can be."""
        reward = self.reward_of(point)
        if not isinstance(self.reward, str):
            return str(reward) if is_built_in(reward) else reward
        if text := retyped(self.reward, reward):
            return text
        raise UsageError(
            f"no config could hold other weights for {self.reward!r}, as a file sets them; name "
            'each term in the reward itself, as in "env + 0.1*my.py:near"'
        )

    def settings_of(self, point: Point) -> dict[str, Any]:
        bins = {k: x for k in ["action_bins"] if (x := self.starting.arguments.get(k))}
        own = {"reward": self.reward_as_given(point), **self.given, **bins}
        own |= {"init_from": self.start.path} if self.start else {}
        return own | {"total_steps": self.total_steps} | self._split(point)[0]

    def config(self, point: Point) -> dict[str, Any]:
        """What `train --config` needs to train it."""
        named = self.algorithm if user_code.is_reference(str(self.algorithm)) else self.cls.__name__
        own = {"algorithm": named, "env": self.env} | self.settings_of(point)
        for name, reward in ((k, x) for k, x in own.items() if isinstance(x, Reward)):
            own[name] = str(reward) if is_built_in(reward) else placeholder(NotStored(str(reward)))
        return config.sayable(config.anchored(own))

    def described(self) -> dict[str, Any]:
        """All that a resumed search must have in common with this one."""
        own = ("seed", "objective", "prune", "audits", "confirm_seeds", "population", "episodes")
        searched = {"search": {name: str(x) for name, x in self.space.items()}}
        return self.starting.settings | as_json({k: getattr(self, k) for k in own} | searched)
