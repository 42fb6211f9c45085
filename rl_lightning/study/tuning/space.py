"""What a search may vary. Each dimension has places, which are numbers, that stand for values."""

import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from gymnasium.spaces import Box

from rl_lightning.algorithms import A2C, DQN, PPO, PQN, REINFORCE, SAC, TD3, Algorithm
from rl_lightning.core.stored import readable
from rl_lightning.envs.task import Task
from rl_lightning.per_seed import NUMBER
from rl_lightning.types import UsageError

DIGITS = 3
WIDE = 10  # a range whose ends are so many times apart is searched in ratios


class Choice(NamedTuple):
    """A place is an index."""

    values: tuple[Any, ...]

    def at(self, place: float) -> Any:
        return self.values[int(place)]

    def along(self, share: float) -> int:
        return min(int(share * len(self.values)), len(self.values) - 1)

    def __str__(self) -> str:
        return ", ".join(str(readable(value)) for value in self.values)


class Range(NamedTuple):
    """A place is from 0 to 1."""

    low: float
    high: float
    is_whole: bool = False

    @property
    def values(self) -> tuple[float, float]:
        return self.at(0), self.at(1)

    @property
    def scale(self) -> Literal["log", "log to 1", "linear"]:
        """A discount matters by how far it is from 1."""
        near, far = sorted(map(abs, (self.low, self.high)))
        if self.low * self.high > 0 and far >= WIDE * near * (1 - 1e-9):
            return "log"
        is_near_1 = 0.5 <= self.low < self.high < 1
        is_wide = 1 - self.low >= WIDE * (1 - self.high) * (1 - 1e-9)
        return "log to 1" if is_near_1 and is_wide else "linear"

    def at(self, place: float) -> float:
        """Rounded, so that the value that is reported is short, and is the one that ran."""
        origin = float(self.scale == "log to 1")
        low, high = self.low - origin, self.high - origin
        if self.scale == "linear":
            value = (1 - place) * low + place * high
        else:
            value = low * (high / low) ** place
        digits = DIGITS - 1 - math.floor(math.log10(min(abs(value) or math.inf, high - low)))
        rounded = min(max(round(origin + value, digits), self.low), self.high)
        return round(rounded) if self.is_whole else rounded + 0.0

    def along(self, share: float) -> float:
        return share

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"


Space = dict[str, Range | Choice]


def read(search: Any) -> Space:
    """From a mapping of names to a tuple or "a..b" for a range, or a list for a choice."""
    if not isinstance(search, Mapping) or not search:
        raise UsageError(f'search must be like {{"lr": (1e-4, 1e-2)}}, not {search!r}')
    return {str(name): _dimension(name, given) for name, given in search.items()}


def _dimension(name: str, given: Any) -> Range | Choice:
    if isinstance(given, str) and (ends := re.fullmatch(rf"({NUMBER}) *\.\. *({NUMBER})", given)):
        given = tuple(int(x) if x.lstrip("+-").isdigit() else float(x) for x in ends.groups())
    if isinstance(given, list):
        if len(given) < 2:
            raise UsageError(f"{name} needs two or more values to choose from, not {given!r}")
        return Choice(tuple(given))
    is_pair = isinstance(given, tuple) and len(given) == 2
    if not (is_pair and all(isinstance(x, Real) and not isinstance(x, bool) for x in given)):
        raise UsageError(
            f"{name} must be a range of two numbers, as low..high or (low, high), or a list of "
            f"choices, not {given!r}"
        )
    if not math.isfinite(given[1] - given[0]):
        raise UsageError(f"the range of {name} must have finite ends, not {given[0]}..{given[1]}")
    if given[0] >= given[1]:
        raise UsageError(f"the range of {name}, {given[0]}..{given[1]}, is empty")
    return Range(float(given[0]), float(given[1]), all(isinstance(x, Integral) for x in given))


def usual(algorithm: type[Algorithm], task: Task) -> dict[str, Any]:
    """For when no space is given: the floats that matter most, so that all trials batch."""
    is_box = isinstance(task.action_space, Box)
    spaces: dict[type[Algorithm], dict[str, Any]] = {
        Algorithm: {"lr": (1e-4, 1e-2), "gamma": (0.9, 0.999)},
        DQN: {"epsilon_end": (0.005, 0.3), "tau": (0.1, 1.0)},
        SAC: {"tau": (0.002, 0.1), "initial_alpha": (0.003, 1.0)},
        TD3: {"tau": (0.002, 0.1), "exploration_noise": (0.05, 0.6), "target_noise": (0.0, 0.4)},
        A2C: {"gae_lambda": (0.7, 0.99)}
        | ({"initial_std": (0.15, 1.5)} if is_box else {"entropy_weight": (1e-4, 0.1)}),
        PQN: {"q_lambda": (0.3, 0.95), "epsilon_end": (0.005, 0.3)},
        PPO: {"clip": (0.05, 0.4)},
        REINFORCE: {"entropy_weight": (1e-4, 0.1)},
    }
    return {
        k: x for cls, own in spaces.items() if issubclass(algorithm, cls) for k, x in own.items()
    }
