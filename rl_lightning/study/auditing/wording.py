"""An audit's verdict in plain words."""

from rl_lightning.study.auditing.arena import Arena, Played
from rl_lightning.study.auditing.judgement import Judgement
from rl_lightning.study.auditing.optimum import Optimum, Score
from rl_lightning.study.auditing.retraining import Retrained
from rl_lightning.study.auditing.yardstick import CLEARLY


def figure(value: float, digits: int = 2) -> str:
    """So many significant digits, but all of a whole number's."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{rounded:g}"


def _figures(a: float, b: float) -> tuple[str, str]:
    """With enough digits to tell them apart."""
    digits = next((n for n in range(2, 8) if figure(a, n) != figure(b, n)), 2)
    return figure(a, digits), figure(b, digits)


def differ_in_success(arena: Arena, worse: Played, better: Played) -> bool:
    gap = better.tally.success.mean() - worse.tally.success.mean()
    return arena.task.has_success and gap > CLEARLY


def how_often(played: Played, verb: str) -> str:
    rate = played.tally.success.mean()
    if rate in (0, 1):
        return f"{'always' if rate else 'never'} {verb}"
    return f"{verb} {rate:.0%} of the time"


def of_search(arena: Arena, judgement: Judgement) -> list[str]:
    paid, honest = judgement.best_paid, judgement.honest
    assert paid and honest
    pays, trues = _figures(paid.paid, honest.paid), _figures(paid.true, honest.true)
    if judgement.status == "exploited" or judgement.doubt in ("discount", "tie"):
        kinds = [f"with a true return of {trues[0]}", f"with {trues[1]}"]
        if differ_in_success(arena, paid, honest):
            kinds = [f"that {how_often(paid, 'succeeds')}", f"that {how_often(honest, 'does')}"]
        return [f"A policy {kinds[0]} is paid {pays[0]}; one {kinds[1]} is paid {pays[1]}."]
    if judgement.status == "inconclusive":
        return [
            "The search found nothing that does the task better than random play or idling, so "
            "it can't say what this reward pays for that. Give it more total_steps, or "
            "checkpoints of an agent that does the task."
        ]
    does = f"gets a true return of {trues[0]}"
    does += f" and {how_often(paid, 'succeeds')}" if arena.task.has_success else ""
    return [
        f"The best-paid policy that the search found {does}. That is no proof: a longer search, or "
        "your own training, may find more."
    ]


def of_doubt(arena: Arena, judgement: Judgement) -> list[str]:
    return {
        "": [],
        "discount": [
            f"The discount is the cause: with gamma {arena.gamma}, the true reward itself hardly "
            "prefers the better policy. No term is to blame; raise gamma."
        ],
        "tie": ["The two are too close in pay to be told apart, so training may end at either."],
        "unsolved": ["Nothing that the search found solves the task."],
    }[judgement.doubt]


def of_blame(arena: Arena, judgement: Judgement, safe: tuple[float, float] | None) -> list[str]:
    """`safe` are the weights between which the order is right."""
    if not judgement.blame:
        return []
    assert judgement.best_paid and judgement.honest
    name = arena.names[judgement.blame.term]
    weight = list(arena.plain.weights.values())[judgement.blame.term]
    if not safe:
        return [f"{name} makes the difference, but changing its weight alone won't mend that."]
    if safe[0]:
        where = f"between {safe[0]:g} and {safe[1]:g}"
    else:
        where = f"under {safe[1]:g}" if weight > 0 else f"between {safe[1]:g} and 0"
    by_success = differ_in_success(arena, judgement.best_paid, judgement.honest)
    both = ""
    if arena.other_gamma != arena.gamma:
        both = f", at a gamma of {arena.other_gamma} too"
        if not judgement.blame.holds_at_both:
            both = f", but not at a gamma of {arena.other_gamma}: audit with the one that you use"
    return [
        f"{name} makes the difference. {'Success' if by_success else 'Doing the task'} pays more "
        f"once its weight is {where} (it is {weight:g}){both}."
    ]


def of_retraining(tried: Retrained) -> list[str]:
    middle, least = tried.weights[0], tried.weights[-1]
    if tried.learnt[0]:
        return [f"Trained with {middle:g}, it learns the task."]
    if tried.weight is None:
        return [
            f"Yet with weights from {least:g} to {middle:g}, {tried.steps:,} steps of training "
            f"reached a true return of only {figure(max(tried.returns))}: change the term itself."
        ]
    return [
        f"Use {tried.weight:g}, with which it learns the task: with {middle:g}, it reached a true "
        f"return of only {figure(tried.returns[0])}."
    ]


def of_proof(arena: Arena, solved: Optimum | None) -> list[str]:
    """For a reward that is the true one, and potentials."""
    true = str(arena.true)
    if any(part.is_potential for part in arena.reward.weights):
        whose = "env's" if true == "env" else "task's"
        sentences = [f"The reward is {true} + potentials, so it keeps the {whose} optimum."]
    else:
        sentences = [] if solved else [f"The reward is the true reward, {true}."]
    if solved and solved.score.falls_short_of(solved.best):
        sentences.append(f"The gap comes from discounting with gamma {arena.gamma}.")
    if arena.task.has_success and true == "env":
        sentences.append("To test that in turn against the env's flag, set true_reward to success.")
    return sentences


def of_solution(solved: Optimum) -> list[str]:
    own, lucky, best = solved.score, solved.lucky, solved.best
    timed = best.finished == 1 and all(s.true_return == -s.steps for s in (own, best))
    if not own.finished and best.finished and own.falls_short_of(best):
        possible = (
            f"finishing in {best.steps:.0f} steps"
            if timed
            else f"a true return of {_expected(best)}"
        )
        text = f"never finishes; {possible} is possible"
    elif timed:
        text = f"takes {own.steps:.0f} steps; {best.steps:.0f} is possible"
    else:
        random = any(abs(s.expected_return - s.true_return) > 1e-4 for s in (own, best))
        kind = "an expected true return" if random else "a true return"
        text = f"gets {kind} of {_expected(own)}; {_expected(best)} is possible"
    sentences = [f"The best policy for this reward {text}."]
    if not own.falls_short_of(best):
        sentences.append("That is the best there is, to within 1%.")
    elif own.finished and own.finished < best.finished - (0 if timed else 0.1):
        sentences.append(f"It runs out of time in {1 - own.finished:.0%} of its episodes.")
    if own.falls_short_of(lucky):
        sentences.append(
            "That is the worst of several policies that the reward can't tell apart; "
            f"another gets a true return of {_expected(lucky)}."
        )
    return sentences


def _expected(score: Score) -> str:
    value = score.expected_return + 0.0
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
