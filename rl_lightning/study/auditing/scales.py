"""How large each term of a reward is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_lightning.rewards import Reward
from rl_lightning.study.rollouts import shares
from rl_lightning.types import Transition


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


def scales(reward: Reward, gamma: float, episodes: Sequence[Transition]) -> list[Scale]:
    paid = np.concatenate([shares(reward, episode, gamma) for episode in episodes])
    total = np.abs(paid).sum() or 1.0
    return [
        Scale(
            name,
            part.is_potential,
            *(float(v) + 0.0 for v in (x.mean(), x.std(), x.min(), x.max(), abs(x).sum() / total)),
        )
        for name, part, x in zip(reward.names, reward.weights, paid.T)
    ]
