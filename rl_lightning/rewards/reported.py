"""Rewards that an env reports in its `info`."""

import re
from dataclasses import dataclass

from torch import Tensor

from rl_lightning.rewards.algebra import Reward, Term
from rl_lightning.types import SUCCESS, InfoKey, Transition, UsageError

PREFIX = "info."


@dataclass(frozen=True)
class Reported:
    key: InfoKey

    def __call__(self, t: Transition) -> Tensor:
        return t.info.number(self.key)


def info(key: str, default: float | None = None) -> Reward:
    """Pays `info[key]`, and 0 at a step that lacks it; `a.b` reads `b` inside `a`.

    A key that the env never gives is an error, unless it has a `default` for such steps.
    """
    if not isinstance(key, str) or not key:
        raise UsageError(f"an info key must be text, not {key!r}")
    name = PREFIX + (key if re.fullmatch(r"\w[\w./]*", key) else f'"{key}"')
    if default is None:
        return Reward([(1.0, Term(name, Reported(key)))])
    name += f"({str(float(default)).removesuffix('.0')})"
    return Reward([(1.0, Term(name, Reported((key, float(default)))))])


success = Reward([(1.0, Term("success", Reported(SUCCESS)))])
"""Pays 1 at the end of an episode whose last `info` has a true `is_success`, or `success`."""
