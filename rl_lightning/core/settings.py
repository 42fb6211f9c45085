"""Constructor arguments: their allowed ranges and their checking.

An argument annotated with one of these types is checked before `__init__` runs, in any subclass.
"""

import contextlib
import functools
import inspect
import math
import os
import sys
import types
import typing
from collections.abc import Callable, Iterator, Sequence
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
Seeds = Annotated[int, Within("a whole number from 1 to 65,536", 1, 2**16)]


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """With annotations that were written as text worked out, where their names can be found."""
    signature, scope = inspect.signature(function), inspect.unwrap(function).__globals__
    parameters = list(signature.parameters.values())
    for i, parameter in enumerate(parameters):
        if isinstance(parameter.annotation, str):
            holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
            with contextlib.suppress(NameError):
                hints = typing.get_type_hints(holder, scope, include_extras=True)
                parameters[i] = parameter.replace(annotation=hints["it"])
    return signature.replace(parameters=parameters)


def constructors(cls: type) -> Iterator[Callable[..., None]]:
    """Its own, and that of each parent to which it passes `**kwargs`."""
    for init in (vars(parent)["__init__"] for parent in cls.__mro__ if "__init__" in vars(parent)):
        yield init
        if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(init).parameters.values()):
            return


def default_of(cls: type, name: str) -> Any:
    """None if no constructor takes it."""
    signatures = (inspect.signature(init).parameters for init in constructors(cls))
    return next((own[name].default for own in signatures if name in own), None)


def names_taken(cls: type) -> set[str]:
    return {name for init in constructors(cls) for name in inspect.signature(init).parameters}


def global_seed() -> int:
    """That of Lightning's `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def checked(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    """Bind a call, with each value checked against its annotation."""
    bound = (signature := signature_of(function)).bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        bound.arguments[name] = fitted(name, value, signature.parameters[name].annotation)
    return bound


def checking[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The same function, with its arguments checked as a constructor's are."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = checked(function, args, kwargs)
        return function(*bound.args, **bound.kwargs)

    return wrapper


def fitted(name: str, value: Any, hint: Any) -> Any:
    """A setting's value as its annotation wants it, or an error that names it."""
    try:
        return value if isinstance(value, NotStored) else _fit(value, hint)
    except ValueError as expected:
        raise UsageError(f"{name} must be {expected}, not {value!r}") from None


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
