"""The status of a reward whose best policy has been solved for."""

import functools
import math
from collections.abc import Callable

from rl_lightning.study.auditing import behaviours, blame
from rl_lightning.study.auditing.arena import Arena, Played
from rl_lightning.study.auditing.judgement import Judgement, exploit_at_other_gamma
from rl_lightning.study.auditing.models import SEEDS, Model, Rule
from rl_lightning.study.auditing.optimum import Optimum, Policies, optimum
from rl_lightning.study.auditing.yardstick import Yardstick
from rl_lightning.types import Transition

SMALLEST_FACTOR = 1e-4
PRECISION = 0.04  # of a safe weight, as a part of it


def judge(
    arena: Arena, model: Model, solved: Optimum, yardstick: Yardstick
) -> tuple[Judgement, Optimum]:
    """With the solution that it rests on, which may be that at the arena's other discount."""
    found = _judge(arena, model, solved, yardstick)
    is_settled = found.status == "exploited" or arena.reward.keeps_optimum_of(arena.true)
    if is_settled or arena.other_gamma == arena.gamma:
        return found, solved
    other = optimum(model, arena.reward, arena.other_gamma)
    again = functools.partial(_judge, arena, model, other)
    exploit = exploit_at_other_gamma(arena, yardstick, again)
    return (exploit, other) if exploit else (found, solved)


def _judge(arena: Arena, model: Model, solved: Optimum, yardstick: Yardstick) -> Judgement:
    def played(whose: str, rule: Rule, episodes: list[Transition]) -> Played:
        name = f"the best policy for {whose}"
        behaviour = behaviours.of_steps(name, model.actions, model.player(rule))
        return Played(behaviour, arena.tally_of(episodes))

    paid = played("this reward", solved.policies.unlucky, solved.episodes)
    honest = played("the task", solved.policies.best, solved.best_episodes)
    least = (best := solved.best.expected_return) - yardstick.margin(best)
    found = Judgement("no exploit found", paid, honest, SEEDS, least)
    if arena.reward.keeps_optimum_of(arena.true):
        return found._replace(status="sound")
    if not solved.score.falls_short_of(solved.best):
        if best <= yardstick.random.true and not yardstick.is_solved_by(honest.tally):
            return found._replace(status="inconclusive")
        return found._replace(status="sound") if solved.is_proof else found
    if solved.score.expected_return >= least:
        return found
    if yardstick.is_discounts_doing(paid.tally, honest.tally):
        return found._replace(doubt="discount")

    def is_safe(term: int, factor: float) -> bool:
        weight = factor * list(arena.plain.weights.values())[term]
        mended = arena.reward.reweighted(arena.names[term], weight)
        policies = (Policies(model, mended, x) for x in sorted({arena.gamma, arena.other_gamma}))
        return all(model.play(own.unlucky)[1] >= least for own in policies)

    terms = blame.suspects(paid, honest)
    for term in terms:
        guess = blame.safe_factors([honest], [paid], term)
        if guess and (safe := _solved_again(functools.partial(is_safe, term), *guess)):
            return found._replace(status="exploited", blame=blame.Blame(term, safe))
    return found._replace(status="exploited", blame=blame.Blame(terms[0], None) if terms else None)


def _solved_again(
    is_safe: Callable[[float], bool], low: float, high: float
) -> tuple[float, float] | None:
    """Two policies only suggest where the order flips: at other weights, others are best paid."""
    safe = next(filter(is_safe, [(low + high) / 2, SMALLEST_FACTOR]), None)
    if safe is None:
        return None

    def edge(safe: float, unsafe: float) -> float:
        while abs(math.log(unsafe / safe)) > PRECISION:
            middle = math.sqrt(safe * unsafe)
            safe, unsafe = (middle, unsafe) if is_safe(middle) else (safe, middle)
        return safe

    needs_none = safe == SMALLEST_FACTOR or is_safe(SMALLEST_FACTOR)
    return 0.0 if needs_none else edge(safe, SMALLEST_FACTOR), edge(safe, 1.0)
