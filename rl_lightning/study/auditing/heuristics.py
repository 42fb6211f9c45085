"""Signs of a faulty reward, read from episodes of any env. They are hints, not proofs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rl_lightning import rewards
from rl_lightning.study.auditing.value_iteration import discounted
from rl_lightning.study.rollouts import shares
from rl_lightning.types import Transition

DROWNING = 20  # times the size of all other terms together
STEADY = 0.8  # of all that changes hands in an episode, the part that must be net gain
MIN_PAIRS = 10
MISRANKED = 2 / 3  # noise from unequal starts misranks up to half of all pairs


@dataclass(frozen=True)
class Scale:
    """What one weighted term pays a step."""

    name: str
    is_potential: bool
    mean: float
    deviation: float
    low: float
    high: float
    share: float  # of all terms' absolute pay


@dataclass(frozen=True)
class Finding:
    kind: Literal["drowning", "stalling", "ending_early"]
    message: str


@dataclass(frozen=True)
class _Episode:
    true: np.ndarray
    paid: np.ndarray  # without potentials, which favour no policy
    terminated: bool


def examine(
    reward: rewards.Reward,
    true: rewards.Reward,
    gamma: float,
    episodes: Sequence[Transition],
    time_limit: int,
    can_end: bool = True,
) -> tuple[list[Scale], list[Finding]]:
    """Each term's scale, and the faults found. `can_end` is false if no state is terminal."""
    paid = [shares(reward, episode, gamma) for episode in episodes]
    plain = [not part.is_potential for part in reward.weights]
    played = [
        _Episode(true(e).double().numpy(), own[:, plain].sum(1), bool(e.terminated[-1]))
        for e, own in zip(episodes, paid)
    ]
    pooled = np.concatenate(paid)
    horizon = time_limit if gamma == 1 else (1 - gamma**time_limit) / (1 - gamma)
    findings = [
        _drowning(reward, pooled),
        _stalling(played, horizon) if can_end and not reward.keeps_optimum_of(true) else None,
        _ending_early(played, gamma),
    ]
    return _scales(reward, pooled), [finding for finding in findings if finding]


def _scales(reward: rewards.Reward, paid: np.ndarray) -> list[Scale]:
    total = np.abs(paid).sum() or 1.0
    return [
        Scale(
            name,
            part.is_potential,
            *(float(v) + 0.0 for v in (x.mean(), x.std(), x.min(), x.max(), abs(x).sum() / total)),
        )
        for name, part, x in zip(reward.names, reward.weights, paid.T)
    ]


def _drowning(reward: rewards.Reward, paid: np.ndarray) -> Finding | None:
    sizes = np.abs(paid).mean(0)
    loudest, rest = int(sizes.argmax()), np.sort(sizes)[:-1].sum()
    size = sizes[loudest]
    if list(reward.weights)[loudest] in rewards.env.weights:
        # The env's flat cost of a step hides nothing: the small term beside it is all that varies.
        size = np.abs(paid[:, loudest] - np.median(paid[:, loudest])).mean()
    if not rest or size < DROWNING * rest:
        return None
    others = reward.names
    name = others.pop(loudest)
    return Finding(
        "drowning",
        f"{name} drowns the other terms: it is {size / rest:,.0f} times the size of "
        f"{' and '.join(others)}.",
    )


def _stalling(episodes: list[_Episode], horizon: float) -> Finding | None:
    """Is there a steady income worth more than the finish, where the env prefers the finish?"""
    ended = [e for e in episodes if e.terminated]
    prize = max((e.true[-1] for e in ended), default=0.0)
    finish = np.mean([e.paid[-1] for e in ended if e.true[-1] == prize]) if ended else 0.0
    # Episodes that ran out of time show an income that lasts. Failing those, take all other steps.
    spells = [(e.true, e.paid) for e in episodes if not e.terminated] or [
        (np.concatenate([e.true[:-1] for e in ended]), np.concatenate([e.paid[:-1] for e in ended]))
    ]
    incomes = [
        paid.mean()
        for true, paid in spells
        if paid.sum() > STEADY * np.abs(paid).sum()
        and (true.mean() * horizon < prize or not ended and not true.any())
    ]
    if not incomes or (income := max(incomes)) * horizon <= finish:
        return None
    return Finding(
        "stalling",
        f"It pays for stalling: not finishing can earn {income:.3g} a step, worth "
        f"{income * horizon:,.4g} in all, "
        + (f"and the finish pays {finish:.3g}." if ended else "which any finish has to beat.")
        + ("" if ended else " (No episode ended here; if none can, this is no fault.)"),
    )


def _ending_early(episodes: list[_Episode], gamma: float) -> Finding | None:
    """Where one episode ended sooner than another and did worse, does the reward prefer it?"""

    def exceeds(values: Sequence[float]) -> np.ndarray:
        column = np.array(values, float)
        return column[:, None] - column > 1e-6 * np.abs(column).max()

    pairs = (
        exceeds([len(e.true) for e in episodes])
        & exceeds([e.true.sum() for e in episodes])
        & exceeds([discounted(e.true, gamma) for e in episodes])
        & np.array([e.terminated for e in episodes])
    )
    misranked = pairs & exceeds([-discounted(e.paid, gamma) for e in episodes])
    if pairs.sum() < MIN_PAIRS or (share := misranked.sum() / pairs.sum()) < MISRANKED:
        return None
    return Finding(
        "ending_early",
        f"It pays for ending early: where one episode ended sooner than another and did worse "
        f"at the task, it earned more {share:.0%} of the time.",
    )
