"""Which term makes an exploit pay, and at which weights it doesn't.

Pay is linear in the weights, so behaviours that were played once can be judged under any.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_lightning.study.auditing.arena import Played


class Blame(NamedTuple):
    term: int
    safe: tuple[float, float] | None  # from and to which factors of its weight, within 0 to 1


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
    blames = [Blame(term, safe_factors(good, bad, term)) for term in terms]
    return next((x for x in blames if x.safe), blames[0] if blames else None)
