"""Noticing, in training episodes, that the pay climbs while the task is done worse or not at all.

Episodes of one seed aren't independent, so this is a warning rather than a calibrated test.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rl_lightning import rewards
from rl_lightning.rewards import Reward
from rl_lightning.training.evaluation import SUCCESS_RATE

WINDOWS, LATE = 10, 2  # the last two tenths of the steps are set beside each earlier one
FEWEST_EPISODES = 5
SURE = 3.0  # standard errors
MUCH = 0.1  # of the range of the episodes' true returns
FLOOR = 0.25  # of the same: exploring alone may succeed now and then

Episodes = Mapping[str, np.ndarray]


class Drift(NamedTuple):
    """Each pair is a mean over episodes: around the step `since`, and lately."""

    seed: int
    measure: str  # "success" or "return"
    has_fallen: bool  # or else it has stayed at the floor
    since: int
    true: tuple[float, float]
    paid: tuple[float, float]  # less potentials
    term: str  # the one that has grown the most
    term_paid: tuple[float, float]

    def __str__(self) -> str:
        def span(pair: tuple[float, float]) -> str:
            return "from {} to {}".format(
                *(f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}" for x in pair)
            )

        before, now = self.true
        if self.measure == "success" and self.has_fallen:
            task = f"its success rate has fallen from {before:.0%} to {now:.0%}"
        elif self.measure == "success":
            task = f"its success rate has stayed low, at {now:.0%}"
        else:
            change = f"fallen {span(self.true)}" if self.has_fallen else f"stayed low, at {now:.4g}"
            task = f"its true return has {change}"
        return (
            f"since step {self.since:,} the agent's pay has climbed {span(self.paid)} an episode, "
            f"while {task}. The term that is growing is {self.term}, {span(self.term_paid)}."
        )


def drifts(
    episodes: Episodes, reward: Reward, true: Reward, threshold: float | None, first_seed: int
) -> list[Drift]:
    """One for each seed that shows it."""
    order = episodes["seed"].argsort(kind="stable")
    seeds, firsts = np.unique(episodes["seed"][order], return_index=True)
    found = []
    for seed, rows in zip(seeds.astype(int).tolist(), np.split(order, firsts[1:])):
        own = reward.member(seed - first_seed)
        goals = {} if own.keeps_optimum_of(true) else {"return": threshold}
        is_task = true in (rewards.env, rewards.success) and own != rewards.success
        goals = ({"success": SUCCESS_RATE} if is_task and "success" in episodes else {}) | goals
        terms = {
            name: episodes[f"reward/{name}"][rows]
            for name, part in zip(own.names, own.weights)
            if not part.is_potential
        }
        steps = episodes["env_steps"][rows]
        seen = [_drift(seed, k, episodes[k][rows], x, terms, steps) for k, x in goals.items()]
        found += sorted(filter(None, seen), key=lambda drift: not drift.has_fallen)[:1]
    return found


def _drift(
    seed: int,
    measure: str,
    true: np.ndarray,
    goal: float | None,
    terms: Episodes,
    steps: np.ndarray,
) -> Drift | None:
    paid = sum(terms.values(), np.zeros(len(steps)))
    window = np.ceil(steps * WINDOWS / steps[-1]) - 1
    late = window >= WINDOWS - LATE
    earlier = [window == k for k in range(WINDOWS - LATE - 1)] + [window < WINDOWS / 2]
    cheaper = [x for x in earlier if _exceeds(paid[late], paid[x])]
    if not cheaper or goal is not None and true[late].mean() >= goal:
        return None
    low, high = np.quantile(true, [0.01, 0.99])
    much, now = MUCH * (high - low), true[late].mean()
    better = [x for x in cheaper if true[x].mean() > now + much and _exceeds(true[x], true[late])]
    if better:
        early = max(better, key=lambda x: true[x].mean())
    elif now <= min(low + FLOOR * (high - low), true[earlier[-1]].mean() + much / 2):
        early = cheaper[0]
    else:
        return None

    def means(values: np.ndarray) -> tuple[float, float]:
        return float(values[early].mean()), float(values[late].mean())

    term = max(terms, key=lambda name: np.diff(means(terms[name]))[0])
    since = int(float(f"{np.median(steps[early]):.2g}"))
    return Drift(
        seed, measure, bool(better), since, means(true), means(paid), term, means(terms[term])
    )


def _exceeds(a: np.ndarray, b: np.ndarray) -> bool:
    if min(len(a), len(b)) < FEWEST_EPISODES:
        return False
    error = np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    return a.mean() - b.mean() > SURE * error + 1e-6 * abs(b.mean())
