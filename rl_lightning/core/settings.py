"""Constructor arguments: their allowed ranges and their checking.

An argument annotated with one of these types is checked before `__init__` runs, in any subclass.
"""

import contextlib
import inspect
import math
import sys
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, Literal

import numpy as np

from rl_lightning.core.stored import NotStored
from rl_lightning.types import UsageError


@dataclass(frozen=True)
class Within:
    words: str
    low: float = -sys.float_info.max
    high: float = sys.float_info.max


TINY = math.ulp(0.0)
Count = Annotated[int, Within("a whole number, 1 or more", 1, 2**53)]
Natural = Annotated[int, Within("a whole number, 0 or more", 0, 2**53)]
Number = Annotated[float, Within("a finite number")]
Positive = Annotated[float, Within("a number above 0", TINY)]
NonNegative = Annotated[float, Within("a number, 0 or more", 0)]
Fraction = Annotated[float, Within("a number from 0 to 1", 0, 1)]
Rate = Annotated[float, Within("a number above 0, at most 1", TINY, 1)]


def checked(
    init: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    """Bind a call of `init`, with each value checked against its annotation."""
    signature = inspect.signature(init)
    bound = signature.bind(None, *args, **kwargs)
    for name, value in bound.arguments.items():
        bound.arguments[name] = fitted(name, value, signature.parameters[name].annotation)
    return bound


def fitted(name: str, value: Any, hint: Any) -> Any:
    """A setting's value as its annotation wants it, or an error that names it."""
    try:
        return value if isinstance(value, NotStored) else _fit(value, hint)
    except ValueError as expected:
        raise UsageError(f"{name} must be {expected}, not {value!r}") from None


class ConstructorCall:
    """The arguments of one construction, gathered as it passes from subclass to base."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.arguments: dict[str, Any] = {}
        self.has_begun = False
        self.reachable = True  # has every constructor so far passed on its **kwargs?

    def note(self, bound: inspect.BoundArguments) -> None:
        # What a subclass passes to its parent by itself is no argument of the subclass.
        fixed = _by_name(bound).keys() if self.has_begun else ()
        self.has_begun = True
        bound.apply_defaults()
        for name, value in _by_name(bound).items():
            if name not in self.settings and name not in fixed and self.reachable:
                self.arguments[name] = value
            self.settings.setdefault(name, value)
        for name, parameter in bound.signature.parameters.items():
            # What came through a subclass's **kwargs meets its annotation only here.
            for noted in (self.settings, self.arguments):
                with contextlib.suppress(KeyError, ValueError):
                    noted[name] = _fit(noted[name], parameter.annotation)
        self.reachable &= any(p.kind is p.VAR_KEYWORD for p in bound.signature.parameters.values())


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The call's arguments after `self`, with `**kwargs` spread out."""
    named: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {"env": value[0]} if value else {}  # the only positional argument there is
        else:
            named[name] = value
    return named


def _fit(value: Any, hint: Any) -> Any:
    """`value` as `hint` wants it (`1e5` as a count), or a ValueError that says what is wanted."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated and isinstance(within := parts[1], Within):
        if isinstance(value, str):  # quoted in a config
            with contextlib.suppress(ValueError):
                value = float(value)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and within.low <= value <= within.high and parts[0](value) == value:
            return parts[0](value)
        raise ValueError(within.words)
    if hint is int:
        return _fit(value, Annotated[int, Within("a whole number")])
    if hint is float:
        return _fit(value, Annotated[float, Within("a number", -math.inf, math.inf)])
    if hint is str or origin is dict:
        if not isinstance(value, origin or str):
            raise ValueError("a mapping" if origin else "text")
        return value
    if origin in (typing.Union, types.UnionType):
        wanted = []
        for part in parts:
            try:
                return _fit(value, part)
            except ValueError as error:
                wanted.append(str(error))
        raise ValueError(", or ".join(wanted))
    if origin is Sequence:
        if not isinstance(value, list | tuple | np.ndarray):
            raise ValueError("a list")
        try:
            return tuple(_fit(item, parts[0]) for item in value)
        except ValueError as error:
            raise ValueError(f"a list in which each is {error}") from None
    options = parts if origin is Literal else {bool: (True, False), type(None): (None,)}.get(hint)
    if options is None:
        return value
    if isinstance(value, str | int | np.bool_ | None) and value in options:
        return options[options.index(value)]
    raise ValueError(" or ".join(map(repr, options)))
