"""What a study's arms are called."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rl_lightning.rewards import Reward, RewardLike
from rl_lightning.study.conditions import WEIGHT
from rl_lightning.types import UsageError

BRIEF = 32  # letters that fit a legend or a caption
_NAMED = re.compile(r"\s*(?P<name>\w[\w .+-]*?)\s*=(?P<text>.*)", re.DOTALL)


def named(rewards: Any) -> list[tuple[str | None, RewardLike]]:
    """From a mapping of names to rewards, or a list in which text may begin with `name=`."""
    if isinstance(rewards, Mapping):
        return [(str(name), reward) for name, reward in rewards.items()]
    if isinstance(rewards, str) or not isinstance(rewards, Sequence):
        raise UsageError(f"rewards must be a list, such as ['env', 'swing_up']: {rewards!r}")
    found = [(x, _NAMED.fullmatch(x) if isinstance(x, str) else None) for x in rewards]
    return [(m["name"], m["text"].strip()) if m else (None, x) for x, m in found]


def label(name: str | None, reward: str, variant: Mapping[str, Any], is_only: bool) -> str:
    """If there `is_only` one reward, the grid's weights say all that needs saying of it."""
    weights = any(key.startswith(WEIGHT) for key in variant)
    if name is None and weights and not is_only:  # the reward's text shows them
        variant = {key: x for key, x in variant.items() if not key.startswith(WEIGHT)}
    point = ", ".join(f"{key.removeprefix(WEIGHT)}={value}" for key, value in variant.items())
    if name is None and weights and is_only:
        return point
    return " ".join((name or reward).split()) + (f" ({point})" if point else "")


def briefly(rewards: Sequence[Reward]) -> list[str]:
    """Long rewards leave out the terms that they all share, which would hide how they differ."""
    shared = [x for x in rewards[0].weights.items() if all(x in r.weights.items() for r in rewards)]
    if not shared or max(len(str(reward)) for reward in rewards) <= BRIEF:
        return list(map(str, rewards))
    own = (
        str(Reward((w, p) for p, w in r.weights.items() if (p, w) not in shared)) for r in rewards
    )
    return [f"… + {x}".replace("+ -", "- ") if x.strip("-") else "the shared terms" for x in own]


def numbered(labels: Sequence[str]) -> list[str]:
    """Where two are the same."""
    seen: Counter[str] = Counter()
    distinct = []
    for text in labels:
        seen[text] += 1
        distinct.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return distinct
