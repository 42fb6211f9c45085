"""A number that differs between the seeds of a population."""

import operator
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

from rl_lightning.types import UsageError

NUMBER = r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
AS_TEXT = rf"PerSeed\(\s*{NUMBER}(?:\s*,\s*{NUMBER})*\s*\)"


class PerSeed:
    """One value for each seed, in order, of a float setting or a term's weight.

    `DQN(env, seeds=3, lr=PerSeed(1e-3, 3e-4, 1e-4), reward=rewards.env + PerSeed(0, 1, 10) * near)`
    """

    __array_ufunc__ = None  # so that a NumPy number leaves the arithmetic to this class

    def __init__(self, *values: float) -> None:
        if not values or not all(isinstance(value, Real) for value in values):
            raise UsageError(f"PerSeed takes a number for each seed, not {values!r}")
        self.values = tuple(float(value) + 0.0 for value in values)

    @classmethod
    def read(cls, value: Any) -> "PerSeed | None":
        """`value`, if it is one, or is written as one in a flag or a config."""
        if isinstance(value, str) and re.fullmatch(AS_TEXT, value.strip()):
            return cls(*map(float, re.findall(NUMBER, value)))
        return value if isinstance(value, cls) else None

    def _with(self, other: Any, combine: Callable[[float, float], float]) -> "PerSeed":
        if not isinstance(other, Real | PerSeed):
            return NotImplemented
        others = other.values if isinstance(other, PerSeed) else [float(other)] * len(self.values)
        if len(others) != len(self.values):
            raise UsageError(f"{self} and {other} are for different numbers of seeds")
        return PerSeed(*map(combine, self.values, others))

    def __add__(self, other: "float | PerSeed") -> "PerSeed":
        return self._with(other, operator.add)

    def __mul__(self, other: Any) -> Any:
        return self._with(other, operator.mul)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "PerSeed":
        return self * -1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PerSeed) and self.values == other.values

    def __hash__(self) -> int:
        return hash(self.values)

    def __repr__(self) -> str:
        return f"PerSeed({', '.join(repr(value).removesuffix('.0') for value in self.values)})"


def values_of(number: float | PerSeed) -> tuple[float, ...]:
    return number.values if isinstance(number, PerSeed) else (float(number),)


def of_member(number: float | PerSeed, index: int) -> float:
    return number.values[index] if isinstance(number, PerSeed) else number
