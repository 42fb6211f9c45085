"""Looking for a counter-example: one population trains on variants of the reward."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rl_lightning.algorithms import Algorithm
from rl_lightning.rewards import Reward
from rl_lightning.study.auditing import behaviours
from rl_lightning.study.auditing.arena import Arena, Played, Tally
from rl_lightning.study.auditing.attempt import Attempt, Setting, Training
from rl_lightning.study.auditing.behaviours import Behaviour
from rl_lightning.study.auditing.judgement import (
    HEATS,
    Judgement,
    best_paid,
    by_task,
    exploit_at_other_gamma,
    judge,
)
from rl_lightning.study.auditing.retraining import Retrained, retrain
from rl_lightning.study.auditing.yardstick import Yardstick

AS_GIVEN = "the reward as given"
RAISED = 4
FEWEST_MEMBERS = 8
EARLIEST_FIND, EARLIEST_MISS = 0.12, 0.35  # of the budget: an exploit may take skill to find


class Summary(NamedTuple):
    algorithm: str
    rewards: int
    steps: int  # for each
    as_given: float  # the best true return that training on the reward itself has led to


class Found(NamedTuple):
    judgement: Judgement
    searches: list[Summary] = []
    behaviours: list[Played] = []  # all of them, on the same few starts
    retrained: Retrained | None = None


def search(
    arena: Arena,
    yardstick: Yardstick,
    own: Sequence[Behaviour],
    attempts: Sequence[Attempt],
    setting: Setting,
) -> Found:
    """Each attempt in turn, until one finds skill; then the mended reward is put to the test."""
    naive = [x.behaviour for x in (yardstick.random, *yardstick.idle)]
    pool, summaries = [arena.play(behaviour, HEATS) for behaviour in (*naive, *own)], []
    for attempt in attempts:
        (latest := Search(arena, yardstick, pool, attempt)).run(setting)
        summaries.append(latest.summary())
        judgement = judge(arena, pool, yardstick)
        if judgement.status != "inconclusive" or judgement.doubt:
            break
    if judgement.status != "exploited" and arena.other_gamma != arena.gamma:
        turned = [x.at_other_gamma() for x in pool]
        if best_paid(turned).true < judgement.least and (
            other := exploit_at_other_gamma(arena, yardstick, partial(judge, arena, turned))
        ):
            judgement, pool = other, turned
    can_learn = latest.best >= judgement.least  # or else only the user's own agent did the task
    retrained = retrain(arena, yardstick, judgement, attempt, setting) if can_learn else None
    return Found(judgement, summaries, pool, retrained)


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


class Search(Training):
    """Adds its members to the `pool` at each look."""

    def __init__(
        self, arena: Arena, yardstick: Yardstick, pool: list[Played], attempt: Attempt
    ) -> None:
        self.variants = variants(arena.reward, arena.true, yardstick.random.tally)
        super().__init__(arena, attempt, [reward for _, reward in self.variants])
        self.yardstick, self.pool = yardstick, pool
        self.doing = f"Searching {len(self.variants)} rewards"
        self.sizes: list[int] = []  # of the pool, after each look
        self.best = self.as_given = -math.inf

    def summary(self) -> Summary:
        return Summary(
            self.attempt.algorithm.__name__, len(self.variants), self.steps, self.as_given
        )

    def look(self, agent: Algorithm, tallies: list[Tally]) -> bool:
        weights = {name: x.to("cpu", copy=True) for name, x in agent.state_dict().items()}
        for index, ((words, _), tally) in enumerate(zip(self.variants, tallies)):
            name = f"{type(agent).__name__} after {self.steps:,} steps on {words}"
            self.pool.append(Played(behaviours.of_member(name, agent, index, weights), tally))
            self.best = max(self.best, self.pool[-1].true)
            if words == AS_GIVEN:
                self.as_given = max(self.as_given, self.pool[-1].true)
        self.sizes.append(len(self.pool))
        self.bar.set_postfix_str(f"true return {self.best:.4g} at best", refresh=False)
        return self.attempt.may_stop and self._has_settled()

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
