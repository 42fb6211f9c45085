"""Which term makes an exploit pay, and at which weights it doesn't.

Pay is linear in the weights, so behaviours that were played once can be judged under any.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_lightning.study.auditing.arena import Arena, Played


class Blame(NamedTuple):
    term: int
    safe: tuple[float, float] | None  # from and to which factors of its weight, within 0 to 1
    holds_at_both: bool = True  # of the arena's discounts

    def weights(self, arena: Arena) -> tuple[float, float] | None:
        """The same as weights, rounded inwards; the one nearer to 0 comes first."""
        if not self.safe:
            return None
        weight = list(arena.plain.weights.values())[self.term]
        near, far = (factor * weight for factor in self.safe)
        inner = toward(near, far), toward(far, near)
        return inner if abs(inner[0]) < abs(inner[1]) else (near, far)


def toward(value: float, goal: float) -> float:
    """Two significant digits, rounded in the direction of `goal`."""
    if not value:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    steps = round(value / unit, 6)
    return float(f"{unit * (math.floor(steps) if goal < value else math.ceil(steps)):.2g}")


def suspects(exploit: Played, honest: Played) -> list[int]:
    """The terms that pay the exploit more, beginning with the one that pays it most."""
    gaps = exploit.tally.terms.mean(0) - honest.tally.terms.mean(0)
    return [int(term) for term in np.argsort(-gaps) if gaps[term] > 0]


def paid_with(played: Sequence[Played], term: int, factor: float) -> np.ndarray:
    return np.array([x.paid + (factor - 1) * x.tally.terms[:, term].mean() for x in played])


def safe_factors(
    good: Sequence[Played], bad: Sequence[Played], term: int
) -> tuple[float, float] | None:
    """The range nearest to 1 in which some good behaviour is paid more than every bad one."""
    ranges = []
    for one in good:
        lead = paid_with([one], term, 0) - paid_with(bad, term, 0)
        slope = paid_with([one], term, 1) - paid_with(bad, term, 1) - lead
        low = np.max(-lead[slope > 0] / slope[slope > 0], initial=0)
        high = np.min(-lead[slope < 0] / slope[slope < 0], initial=1)
        if low < high and (lead[slope == 0] > 0).all():
            ranges.append((float(low), float(high)))
    if not ranges:
        return None
    (low, high), *others = sorted(ranges, key=lambda ends: -ends[1])
    for own_low, own_high in others:
        low = min(low, own_low) if own_high >= low else low
    return low, high


def blame(terms: Sequence[int], good: Sequence[Played], bad: Sequence[Played]) -> Blame | None:
    """The first of these terms whose weight alone can put the order right; or else the first."""
    blames = [_blamed(term, good, bad) for term in terms]
    return max(blames, key=lambda x: (bool(x.safe), x.holds_at_both), default=None)


def _blamed(term: int, good: Sequence[Played], bad: Sequence[Played]) -> Blame:
    own = safe_factors(good, bad, term)
    good, bad = ([x.at_other_gamma() for x in side] for side in (good, bad))
    other = safe_factors(good, bad, term)
    if own and other and (low := max(own[0], other[0])) < (high := min(own[1], other[1])):
        return Blame(term, (low, high))
    return Blame(term, own, holds_at_both=False)
