"""Flags, derived from the signatures and docstrings of constructors."""

import argparse
import functools
import inspect
import math
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import docstring_parser

from rl_lightning.core import config
from rl_lightning.core.settings import constructors
from rl_lightning.recipes.recipe import BUDGETS
from rl_lightning.types import UsageError
from rl_lightning.user_code import suggest

TEXT = {
    *("env", "reward", "true_reward", "algorithm", "network", "encoder", "optimizer"),
    *("log_dir", "config", "resume", "init_from"),
}
LISTS = {"rewards", "grid", "search", "checkpoints", "fail_on"}  # these take all words to a flag
SWITCHES = {"help", "print_config"}  # these take none


class Flag(NamedTuple):
    default: Any
    help: str


LOG_DIR = {"log_dir": Flag("lightning_logs", "Where the new folder goes.")}
PRINT_CONFIG = {"print_config": Flag(None, "Print the settings and exit.")}


def flags_of(source: Callable[..., Any]) -> dict[str, Flag]:
    """The arguments of a function, or of a class and the parents that it passes them on to."""
    defaults: dict[str, Any] = {}
    helps: dict[str, str] = {}
    for function in constructors(source) if isinstance(source, type) else [source]:
        for entry in docstring_parser.parse(function.__doc__ or "").params:
            helps.setdefault(entry.arg_name, " ".join((entry.description or "").split()))
        for p in inspect.signature(function).parameters.values():
            is_named = p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            if is_named and p.name != "self":
                defaults.setdefault(p.name, None if p.default is p.empty else p.default)
    return {name: Flag(default, helps.get(name, "")) for name, default in defaults.items()}


class Words(NamedTuple):
    """A command line, before it is known which flags there are: that may depend on it."""

    leading: list[str]  # those that belong to no flag
    flags: dict[str, list[str]]  # each one's values, by its name without the dashes

    @classmethod
    def of(cls, argv: Sequence[str]) -> "Words":
        """A value may begin with one dash, as `-env` and `-1e2` do."""
        words = cls([], {})
        into, room = words.leading, math.inf
        for word in argv:
            if word.startswith("--") or word == "-h":
                name, has_value, text = ("--help" if word == "-h" else word)[2:].partition("=")
                if name not in LISTS or name not in words.flags:
                    words.flags[name] = []
                into = words.flags[name]
                into += [text] * len(has_value)
                room = math.inf if name in LISTS else name not in SWITCHES and not has_value
            else:
                (into if room else words.leading).append(word)
                room = max(0, room - 1)
        return words

    def one(self, name: str) -> str | None:
        if self.flags.get(name) == []:
            raise UsageError(f"--{name} needs a value")
        return self.flags[name][0] if name in self.flags else None


class Parser:
    """Its result holds only what the user typed, so that recipes and configs can lie beneath."""

    def __init__(self, usage: str, description: str) -> None:
        formatter = functools.partial(argparse.HelpFormatter, max_help_position=30)
        self.help = argparse.ArgumentParser(
            usage=usage.replace("%", "%%"), description=description, formatter_class=formatter
        )
        self.names: list[str] = []

    def add_flags(
        self, title: str, flags: dict[str, Flag], names: Iterable[str] | None = None
    ) -> None:
        """Add those of `flags` that are in `names` (all by default) and not added yet."""
        group = self.help.add_argument_group(title)
        for name in flags if names is None else names:
            if name in flags and name not in self.names:
                default, text = flags[name]
                text += "" if default in (None, "", ()) else f" [{_as_typed(default)}]"
                kind: Any = {"action": "store_true"} if name in SWITCHES else {"metavar": "X"}
                self.names.append(name)
                group.add_argument(f"--{name}", help=text.replace("%", "%%"), **kind)

    def typed(self, words: Words, *leading: str) -> dict[str, Any]:
        """The given values. `leading` names the words that come with no flag.

        `--group.key X` sets one key of a flag that is a mapping.
        """
        if "help" in words.flags:
            self.help.parse_args(["--help"])
        if extra := words.leading[len(leading) :]:
            raise UsageError(f"{shlex.join(extra)} belongs to no flag; each takes one value")
        given: dict[str, Any] = dict(zip(leading, words.leading))
        for flag in sorted(words.flags, key=lambda flag: "." in flag):
            name, has_key, key = flag.partition(".")
            if name not in self.names:
                known = [f"--{name}" for name in self.names]
                raise UsageError(f"there is no flag --{flag}.{suggest(f'--{flag}', known)}")
            text = "true" if name in SWITCHES and not words.flags[flag] else words.one(flag)
            if has_key:
                given[name] = given.get(name, {}) | {key: config.value(str(text), f"--{flag}")}
            elif name in LISTS:
                given[name] = words.flags[name]
            else:
                given[name] = text if name in TEXT else config.value(str(text), f"--{name}")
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
