"""From the behaviours that a search has found to a status, confirmed on fresh starts."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rl_lightning.study.auditing import blame
from rl_lightning.study.auditing.arena import Arena, Played
from rl_lightning.study.auditing.blame import Blame
from rl_lightning.study.auditing.yardstick import Yardstick, surely_positive
from rl_lightning.training.evaluation import FRESH_STARTS, SELECTION_STARTS

Status = Literal["sound", "exploited", "no exploit found", "inconclusive"]

HEATS = range(SELECTION_STARTS, SELECTION_STARTS + 10)  # every behaviour plays these starts
FINALS = range(HEATS.stop, HEATS.stop + 30)  # those that may decide the matter
FRESH = range(FRESH_STARTS, FRESH_STARTS + 100)  # the two that do
FEW = 3


class Judgement(NamedTuple):
    status: Status
    best_paid: Played | None = None
    honest: Played | None = None  # the best paid of those that do the task about the best
    starts: range = FRESH  # of both
    least: float = -math.inf  # a true return below this is clearly worse than the best
    blame: Blame | None = None
    doubt: Literal["", "discount", "tie", "unsolved"] = ""

    def of(self, played: Played) -> str:
        """What to make of another behaviour, played from the same starts."""
        if not self.honest or self.status == "inconclusive":
            return ""
        if played.true >= self.least:
            return "does the task"
        return "exploits it" if played.paid > self.honest.paid else "falls short"


def by_task(pool: Sequence[Played], yardstick: Yardstick) -> tuple[list[Played], list[Played]]:
    """Those that do the task about as well as any, and those that do it clearly worse."""
    best = max(x.true for x in pool)
    margin = yardstick.margin(best)
    good = [x for x in pool if x.true >= best - margin / 2]
    return good, [x for x in pool if x.true < best - margin]


def best_paid(pool: Sequence[Played]) -> Played:
    """A tie goes against the task: a reward gets no credit for what it doesn't ask for."""
    return max(pool, key=lambda x: (x.paid, -x.true))


def judge(arena: Arena, pool: Sequence[Played], yardstick: Yardstick) -> Judgement:
    """The best of many on a few starts was lucky, so each step of the choice has new ones."""
    finals = [arena.play(x.behaviour, FINALS) for x in _finalists(pool, yardstick)]
    good, bad = by_task(finals, yardstick)
    top, honest = best_paid(finals), best_paid(good)
    best = arena.play(honest.behaviour, FRESH)
    paid = best if top is honest else arena.play(top.behaviour, FRESH)

    margin, loss = yardstick.margin(best.true), best.tally.true - paid.tally.true
    found = Judgement("no exploit found", paid, best, least=best.true - margin)
    if not yardstick.shows_skill(best.tally):
        return found._replace(status="inconclusive")
    has_goal = yardstick.counts_success or yardstick.threshold is not None
    if has_goal and not any(yardstick.is_solved_by(x.tally) for x in finals):
        found = found._replace(doubt="unsolved")
    if loss.mean() <= margin or not surely_positive(loss):
        return found
    if yardstick.is_discounts_doing(paid.tally, best.tally):
        return found._replace(doubt="discount")
    if surely_positive(best.tally.paid - paid.tally.paid):  # it was only lucky before
        return found._replace(best_paid=best)
    if not surely_positive(paid.tally.paid - best.tally.paid):
        return found._replace(status="inconclusive", doubt="tie")
    good, bad = ([x for x in side if x is not top and x is not honest] for side in (good, bad))
    guilt = blame.blame(blame.suspects(paid, best), [best, *good], [paid, *bad])
    return found._replace(status="exploited", blame=guilt)


def exploit_at_other_gamma(
    arena: Arena, yardstick: Yardstick, judge: Callable[[Yardstick], Judgement]
) -> Judgement | None:
    """If there is one, the arena stays at that discount."""
    arena.swap_gammas()
    found = judge(Yardstick.of(arena, yardstick.random.behaviour.actions, FINALS))
    if found.status == "exploited":
        return found
    arena.swap_gammas()
    return None


def _finalists(pool: Sequence[Played], yardstick: Yardstick) -> list[Played]:
    """The best at the task, and the best paid on each side, also with less of a suspect term."""
    good, bad = by_task(pool, yardstick)
    chosen = sorted(pool, key=lambda x: (-x.true, -x.paid))[:FEW]
    for side in (pool, good):
        chosen += sorted(side, key=lambda x: -x.paid)[:FEW]
    chosen += [best_paid(bad)] if bad else []
    if bad and best_paid(bad).paid > best_paid(good).paid:
        for term in blame.suspects(best_paid(bad), best_paid(good))[:2]:
            for side, factor in ((good, 0), (good, 0.3), (bad, 0), (bad, 0.3)):
                chosen.append(side[np.argmax(blame.paid_with(side, term, factor))])
    return list({id(x): x for x in chosen}.values())
