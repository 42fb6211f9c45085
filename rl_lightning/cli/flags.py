"""Flags, derived from the signatures and docstrings of constructors."""

import argparse
import inspect
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import docstring_parser
from jsonargparse import ArgumentParser

from rl_lightning.cli import config
from rl_lightning.recipes.recipe import BUDGETS
from rl_lightning.types import UsageError
from rl_lightning.user_code import suggest

ONLY_IN_PYTHON = {"network", "optimizer"}
TEXT = {"env", "reward", "log_dir", "config", "resume", "algorithm"}


class Flag(NamedTuple):
    default: Any
    help: str


def flags_of(cls: type) -> dict[str, Flag]:
    """The arguments of `cls`, and of each parent to which it passes `**kwargs`."""
    defaults: dict[str, Any] = {}
    helps: dict[str, str] = {}
    for init in (vars(parent)["__init__"] for parent in cls.__mro__ if "__init__" in vars(parent)):
        for entry in docstring_parser.parse(inspect.getdoc(init) and init.__doc__ or "").params:
            helps.setdefault(entry.arg_name, " ".join((entry.description or "").split()))
        parameters = list(inspect.signature(init).parameters.values())[1:]
        for p in parameters:
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in ONLY_IN_PYTHON:
                defaults.setdefault(p.name, None if p.default is p.empty else p.default)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return {name: Flag(default, helps.get(name, "")) for name, default in defaults.items()}


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30)


class Parser(ArgumentParser):
    """Its result holds only what the user typed, so that recipes and configs can lie beneath."""

    def __init__(self, usage: str = "", description: str = "", **kwargs: Any) -> None:
        kwargs.update(allow_abbrev=False, formatter_class=_Formatter)
        super().__init__(usage=usage.replace("%", "%%"), description=description, **kwargs)
        self.names: list[str] = []

    def add_flags(
        self, title: str, flags: dict[str, Flag], names: Iterable[str] | None = None
    ) -> None:
        """Add those of `flags` that are in `names` (all by default) and not added yet."""
        group = self.add_argument_group(title)
        for name in flags if names is None else names:
            if name in flags and name not in self.names:
                default, text = flags[name]
                shown = "" if default in (None, "") else f" [{_as_typed(default)}]"
                self.names.append(name)
                group.add_argument(f"--{name}", metavar="X", help=(text + shown).replace("%", "%%"))

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UsageError(message)

    def typed(self, argv: Sequence[str]) -> dict[str, Any]:
        """The given flags' values. `--group.key X` sets one key of a flag that is a mapping."""
        rest: list[str] = []
        keyed: list[tuple[str, str, str]] = []
        words = iter(argv)
        for word in words:
            flag, has_value, text = word.partition("=")
            name, has_key, key = flag.removeprefix("--").partition(".")
            if (
                not word.startswith("--")
                or word in self._option_string_actions
                and name not in self.names
            ):
                rest.append(word)
            elif name not in self.names and flag not in self._option_string_actions:
                raise UsageError(
                    f"there is no flag {flag}.{suggest(flag, self._option_string_actions)}"
                )
            elif not has_value and (text := next(words, "--")).startswith("--"):
                raise UsageError(f"{flag} needs a value")
            elif has_key:
                keyed.append((name, key, text))
            else:
                rest.append(f"{flag}={text}")  # joined, or a negative number would be a flag
        given = self.parse_args(rest, defaults=False).as_dict()
        for name in (given.keys() & self.names) - TEXT:
            given[name] = config.value(given[name], f"--{name}")
        for name, key, text in keyed:
            given[name] = given.get(name, {}) | {key: config.value(text, f"--{name}.{key}")}
        return given


def _as_typed(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(list(value) if isinstance(value, tuple) else value)


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. Mappings merge, and a budget of either kind replaces those beneath it."""
    settings: dict[str, Any] = {}
    for layer in layers:
        if any(layer.get(name) is not None for name in BUDGETS):
            settings = {name: value for name, value in settings.items() if name not in BUDGETS}
        for name, value in layer.items():
            both = isinstance(value, dict) and isinstance(settings.get(name), dict)
            settings[name] = settings[name] | value if both else value
    return settings


def require_known(names: Iterable[Any], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"there is no setting {name!r} ({where}).{suggest(str(name), known)}")
