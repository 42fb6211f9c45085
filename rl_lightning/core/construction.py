"""Checking and noting an agent's arguments, as they pass from one constructor to the next."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from rl_lightning.core import own_values, suiting
from rl_lightning.core.settings import checked, fitted, global_seed
from rl_lightning.core.stored import plain
from rl_lightning.engine import RandomStream
from rl_lightning.engine.authors import is_ours
from rl_lightning.per_seed import PerSeed
from rl_lightning.types import UsageError


class ConstructorCall:
    """The arguments of one construction, gathered as it passes from subclass to base."""

    def __init__(self, stored_defaults: dict[str, Any]) -> None:
        self.stored_defaults = stored_defaults  # those of a stored run, which beat today's
        self.defaults: dict[str, Any] = {}  # the built-in settings that nobody has chosen
        self.suited: dict[str, Any] = {}  # those of them that follow from the env
        self.met: set[str] = set()
        self.settings: dict[str, Any] = {}
        self.arguments: dict[str, Any] = {}
        self.per_seed: dict[str, PerSeed] = {}
        self.has_begun = False
        self.reachable = True  # has every constructor so far passed on its **kwargs?
        self.unnamed = 0  # how many of the outermost one's *args have yet to meet a name

    def suit(self, agent: Any, base: type, bound: inspect.BoundArguments) -> None:
        """Before the first built-in constructor, which is handed all that users have chosen."""
        chosen, stored = _by_name(bound), self.stored_defaults
        said = {k: x for k, x in chosen.items() if not (k == "images" and x == "auto")}
        usual = suiting.defaults(agent, base, stored | said)
        self.suited = {k: stored.get(k, x) for k, x in usual.items() if k not in chosen}
        self.defaults |= plain(self.suited)

    def take_defaults(self, bound: inspect.BoundArguments) -> None:
        """Of a built-in constructor. A setting's default is that of the first one to have it."""
        for name, parameter in bound.signature.parameters.items():
            if name in self.met or parameter.default is parameter.empty:
                continue
            self.met.add(name)
            default = self.stored_defaults.get(name, parameter.default)
            alike = plain([default, parameter.default])
            if plain(bound.arguments.get(name, default)) not in alike:
                continue
            self.defaults[name] = plain(default)
            if alike[0] != alike[1]:
                bound.arguments[name] = fitted(name, default, parameter.annotation)
                for noted in (self.settings, self.arguments):
                    if name in noted and plain(noted[name]) in alike:
                        noted[name] = bound.arguments[name]

    def note(self, bound: inspect.BoundArguments) -> None:
        parameters = bound.signature.parameters
        # What a subclass passes to its parent by itself is no argument of the subclass.
        fixed = [name for name in _by_name(bound) if self.has_begun and name not in self.settings]
        fixed, self.unnamed = fixed[self.unnamed :], max(0, self.unnamed - len(fixed))
        bound.apply_defaults()
        for name, value in _by_name(bound).items():
            if name not in self.settings and name not in fixed and self.reachable:
                self.arguments[name] = value
            self.settings.setdefault(name, value)
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL and not self.has_begun:
                self.unnamed = len(bound.arguments[name])
            # What came through a subclass's **kwargs meets its annotation only here.
            for noted in (self.settings, self.arguments):
                with contextlib.suppress(KeyError, UsageError):
                    noted[name] = fitted(name, noted[name], parameter.annotation)
        self.has_begun = True
        self.reachable &= any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The call's arguments after `self`, with `**kwargs` spread out."""
    named: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            named[name] = value
    return named


def record_calls(cls: type, base: type) -> None:
    """Have each constructor from `cls` to `base`, a mixin's too, check and note its arguments.

    When the outermost one returns, the agent's `_constructed` gets them.
    """
    for parent in cls.__mro__[: cls.__mro__.index(base) + 1]:
        if (init := vars(parent).get("__init__")) and not hasattr(init, "is_recorded"):
            parent.__init__ = _recorded(init, base)  # type: ignore[misc]


def _recorded(init: Callable[..., None], base: type) -> Callable[..., None]:
    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        if base not in type(self).__mro__:  # a mixin may serve other classes too
            return init(self, *args, **kwargs)
        per_seed: dict[str, PerSeed] = {}
        if is_outermost := "_call" not in vars(self):
            args, kwargs, per_seed = own_values.first_members(init, args, kwargs)
        bound = checked(init, (None, *args), kwargs)
        given = vars(self).get("_given", {})
        call = vars(self).setdefault("_call", ConstructorCall(given.pop("defaults", {})))
        call.per_seed |= per_seed
        if is_ours(init.__module__) and not call.met:
            call.suit(self, base, bound)
            bound = checked(init, (None, *args), kwargs | call.suited)
        args, kwargs = bound.args[1:], bound.kwargs
        call.note(bound)
        if is_ours(init.__module__):
            call.take_defaults(bound)
            args, kwargs = bound.args[1:], bound.kwargs
        if not is_outermost:
            return init(self, *args, **kwargs)
        seed = given.get("seed", call.settings.get("seed"))
        with own_values.as_floats(per_seed):
            with RandomStream(seed if isinstance(seed, int) and seed >= 0 else global_seed(), 3):
                init(self, *args, **kwargs)
            return self._constructed(vars(self).pop("_call"))

    wrapper.is_recorded = True  # type: ignore[attr-defined]
    return wrapper
