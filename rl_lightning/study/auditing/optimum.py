"""The policy that is optimal for a reward, beside the one that is optimal for the task."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rl_lightning.envs.actions import names
from rl_lightning.media.maps import Maps
from rl_lightning.rewards import Reward
from rl_lightning.study.auditing.models import Grid, Model
from rl_lightning.study.auditing.value_iteration import Outcomes, TimeLimited, solve
from rl_lightning.study.rollouts import shares, true_returns, without_potentials
from rl_lightning.types import Transition

TIE = 1e-10  # action values that differ by less than this part of their size are equal
ALMOST_ONE = 1 - 1e-9  # as a discount: of two equal returns, it takes the sooner
CLOSE = 0.01  # true returns that differ by less than this part of their size are as good


@dataclass(frozen=True)
class Score:
    """How a policy does on the true reward, as means over the episodes played."""

    true_return: float
    expected_return: float  # from the same starts, with the luck of a random env averaged out
    steps: float
    finished: float  # the share of episodes that ended before the time limit cut them off

    @classmethod
    def of(cls, episodes: Sequence[Transition], expected: float, true: Reward) -> "Score":
        steps = np.mean([len(episode.reward) for episode in episodes])
        finished = np.mean([bool(episode.terminated[-1]) for episode in episodes])
        return cls(
            float(true_returns(episodes, true).mean()), expected, float(steps), float(finished)
        )

    def falls_short_of(self, other: "Score") -> bool:
        gap = other.expected_return - self.expected_return
        return gap > CLOSE * abs(other.expected_return) + 1e-9


@dataclass(frozen=True)
class Optimum:
    score: Score  # of the reward's best policy; where the reward ties, of the task's worst choice
    lucky: Score  # the same, with ties going the task's way
    best: Score  # of the task's best policy
    episodes: list[Transition]  # those behind `score`
    best_episodes: list[Transition]
    policies: "Policies"
    maps: Maps
    caveats: list[str]
    is_proof: bool  # was nothing cut short or left out?


class Policies:
    """Rules that are greedy for the reward or for the task.

    Potentials are left out of the solution. Their sum over any trajectory is `-phi(start)`, so
    they change no choice; solving with them would only add the error of interpolating `phi`.
    """

    def __init__(self, model: Model, reward: Reward, gamma: float) -> None:
        self.plain, self.gamma, self.true = without_potentials(reward), gamma, model.true
        self.problem, self.limit = model.everywhere, model.task.time_limit
        self.for_reward = solve(self.problem, self.paid(self.problem.steps), gamma, self.limit)
        self.ties_mattered = False

    @functools.cached_property
    def for_task(self) -> TimeLimited:
        true = self.true(self.problem.steps).numpy()
        return TimeLimited(self.problem, true, ALMOST_ONE, self.limit)

    def paid(self, steps: Transition) -> np.ndarray:
        return shares(self.plain, steps, self.gamma).sum(1)

    def q(self, outcomes: Outcomes, left: int) -> np.ndarray:
        return self.for_reward.q(outcomes, self.paid(outcomes.steps), left)

    def _true_q(self, outcomes: Outcomes, left: int) -> np.ndarray:
        return self.for_task.q(outcomes, self.true(outcomes.steps).numpy(), left)

    def best(self, outcomes: Outcomes, left: int) -> np.ndarray:
        return self._true_q(outcomes, left).argmax(0)

    def unlucky(self, outcomes: Outcomes, left: int) -> np.ndarray:
        return self._greedy(outcomes, left, -1)

    def lucky(self, outcomes: Outcomes, left: int) -> np.ndarray:
        return self._greedy(outcomes, left, 1)

    def richer(self, own: Transition, other: Transition) -> Transition:
        """`own`, unless `other`, from the same start, surely earned more of the reward."""
        at_most = self.for_reward.earned(own, self.paid(own))[1]
        at_least = self.for_reward.earned(other, self.paid(other))[0]
        return other if at_least > at_most + 1e-6 * abs(at_most) else own

    def _greedy(self, outcomes: Outcomes, left: int, favour: int) -> np.ndarray:
        tied = _at_the_top(self.q(outcomes, left))
        if tied.sum(0).max() == 1:
            return tied.argmax(0)
        preference = np.where(tied, favour * self._true_q(outcomes, left), -np.inf)
        self.ties_mattered |= bool((tied != _at_the_top(preference)).any())
        return preference.argmax(0)


def _at_the_top(q: np.ndarray) -> np.ndarray:
    top = q.max(0)
    return q >= top - TIE * np.abs(top)


def optimum(model: Model, reward: Reward, gamma: float) -> Optimum:
    policies = Policies(model, reward, gamma)
    episodes, expected = model.play(policies.unlucky)
    score = Score.of(episodes, expected, true := model.true)
    lucky = Score.of(*model.play(policies.lucky), true) if policies.ties_mattered else score
    best_episodes, expected = model.play(policies.best)
    best = Score.of(best_episodes, expected, true)

    caveats, maps = _caveats(model, policies), _maps(model, policies, reward, episodes[0])
    is_proof = not caveats
    if isinstance(model, Grid):
        # Values between grid points are guesses, but what an episode earned is a fact.
        episodes = list(map(policies.richer, episodes, best_episodes))
        found, score = score, Score.of(episodes, float(true_returns(episodes, true).mean()), true)
        lucky = max(lucky, score, key=lambda s: s.true_return)
        if found.falls_short_of(score):
            caveats.append(
                "The grid is coarse for this reward and gamma, so the maps are rough. From starts "
                "where the task's best policy earned more of the reward, that episode is counted."
            )
    # The grid's error, or luck, can put either policy ahead, and whatever was done is possible.
    played = (best, lucky, score)
    top = max(played, key=lambda s: s.true_return)
    best = Score(top.true_return, max(s.expected_return for s in played), top.steps, top.finished)
    return Optimum(score, lucky, best, episodes, best_episodes, policies, maps, caveats, is_proof)


def _caveats(model: Model, policies: Policies) -> list[str]:
    caveats = [
        f"The best policy for {whose} looks {solution.lookahead:,} steps ahead, no further."
        for whose, solution in (
            ("the reward", policies.for_reward),
            ("the task", policies.for_task),
        )
        if solution.lookahead
    ]
    steps = model.everywhere.steps
    cut_off = steps._replace(truncated=~steps.truncated)
    if not np.array_equal(policies.paid(steps), policies.paid(cut_off)):
        caveats.append("What the reward pays for reaching the time limit is left out.")
    return caveats


def _maps(model: Model, policies: Policies, reward: Reward, episode: Transition) -> Maps:
    problem, limit = model.everywhere, model.task.time_limit
    q, chosen = policies.q(problem, limit), policies.unlucky(problem, limit)
    # A potential may have no value where no episode goes; the maps are blank there.
    pay = problem.expect(reward(problem.steps, policies.gamma).numpy(force=True))
    value = q.max(0) + policies.for_reward.offset
    for part, weight in reward.weights.items():
        if part.is_potential:
            phi = part.function(model.observations).to(torch.float64)
            value = value - weight * phi.numpy(force=True)
    return Maps(
        model.board,
        reward=pay[chosen, np.arange(len(chosen))],
        value=value,
        policy=np.where(_at_the_top(q).all(0), len(q), model.taken(chosen)),
        actions=names(model.actions, model.task.known),
        path=model.path(episode),
    )
