"""Rewards as text, such as `env + 0.5*my_rewards.py:upright`: parsed, never evaluated."""

import os
import re
from collections.abc import Callable, Sequence

from torch import Tensor

from rl_lightning import user_code
from rl_lightning.per_seed import AS_TEXT, NUMBER, PerSeed
from rl_lightning.rewards.algebra import Reward, Weight, term, write_sum
from rl_lightning.rewards.builtin import BUILT_IN
from rl_lightning.rewards.reported import info
from rl_lightning.types import Transition, UsageError

RewardLike = str | Reward | Callable[[Transition], Tensor]

MAX_LENGTH = 10_000
_WEIGHT = rf"{NUMBER}|{AS_TEXT}"
_LEAD = re.compile(rf"\s*(?P<sign>[-+])?\s*(?:(?P<weight>{_WEIGHT})\s*\*\s*)?")
_TAIL = re.compile(rf"\s*(?:\*\s*(?P<weight>{_WEIGHT})\s*)?(?=[-+]|\Z)")
_NAME = re.compile(r"[^\W\d]\w*")
_INFO = re.compile(
    rf"""info\.(?:(?P<plain>\w[\w./]*)|"(?P<quoted>[^"]+)")(?:\((?P<default>{NUMBER})\))?"""
)
_REFERENCE = re.compile(r"(?P<file>[^*]+?\.py):\w+")


def resolve(reward: RewardLike) -> Reward:
    """A `Reward` from text, from a plain function of transitions, or as it is."""
    if isinstance(reward, str):
        return parse(reward)
    if isinstance(reward, Reward):
        return reward
    if callable(reward):
        return term(reward)
    raise UsageError(f"reward must be text, a Reward or a function, not {reward!r}")


def parse(text: str, files: bool = True) -> Reward:
    """Read a weighted sum of built-in names and, if `files` allows, of `file.py:name`s."""
    parts = _split(text)
    found = {name: _look_up(name, files) for name in dict.fromkeys(name for _, name in parts)}
    return sum((weight * found[name] for weight, name in parts), Reward([]))


def info_keys(keys: str | Sequence[str]) -> list[Reward]:
    """A reward that reads each. One may be written as in a reward's text, default and all."""
    names = map(str.strip, keys.split(",") if isinstance(keys, str) else keys)
    written = {name.removeprefix("info."): None for name in names}
    return [
        _look_up(f"info.{k}", False) if _INFO.fullmatch(f"info.{k}") else info(k) for k in written
    ]


def anchor(text: str) -> str:
    """`text` in standard form, with absolute paths: it means the same from any folder."""
    return write_sum(
        (weight, user_code.absolute(name) if user_code.is_reference(name) else name)
        for weight, name in _split(text)
    )


def retyped(text: str, reward: Reward) -> str | None:
    """Text for `reward`, which is `text` with other weights; unless that takes editing a file."""
    weights = dict(zip(reward.names, reward.weights.values()))
    parts = []
    for weight, name in _split(text):
        own = _look_up(name, True)
        is_one_term = list(own.weights.values()) == [1]
        parts.append((weights.get(own.names[0], weight) if is_one_term else weight, name))
    return next((x for x in (text, write_sum(parts)) if str(parse(x)) == str(reward)), None)


def _split(text: str) -> list[tuple[Weight, str]]:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"the reward's text is longer than {MAX_LENGTH:,} characters")
    source = text.replace("\N{MINUS SIGN}", "-").strip()
    parts: list[tuple[Weight, str]] = []
    position = 0
    while position < len(source) or not parts:
        lead = _LEAD.match(source, position)
        assert lead  # every part of the pattern is optional
        name = _name_at(source, lead.end())
        tail = name and _TAIL.match(source, name.end())
        if not name or not tail:
            raise UsageError(
                f"can't read the reward {text!r} from {source[position:].strip()!r} on; write a "
                "weighted sum of names, such as 'env + 0.5*swing_up - my_rewards.py:effort'"
            )
        sign = -1 if lead["sign"] == "-" else 1
        parts.append((sign * _weight(lead["weight"]) * _weight(tail["weight"]), name[0]))
        position = tail.end()
    return parts


def _weight(text: str | None) -> Weight:
    return PerSeed.read(text) or float(text or 1)


def _name_at(source: str, position: int) -> re.Match[str] | None:
    """A path may hold hyphens and spaces, so `a - b.py:f` is one name only if that file exists."""
    if (reported := _INFO.match(source, position)) and _TAIL.match(source, reported.end()):
        return reported
    name, reference = _NAME.match(source, position), _REFERENCE.match(source, position)
    if not reference or not name:
        return reference or name
    file = reference["file"]
    if os.path.isfile(os.path.expanduser(file)):
        return reference
    is_sum = _TAIL.match(source, name.end()) and (name[0] in BUILT_IN or re.search(r"\+| - ", file))
    return name if is_sum else reference


def _look_up(name: str, files: bool) -> Reward:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if found := _INFO.fullmatch(name):
        default = found["default"]
        return info(found["plain"] or found["quoted"], None if default is None else float(default))
    if not files or not user_code.is_reference(name):
        raise UsageError(
            f"there is no built-in reward {name!r}.{user_code.suggest(name, BUILT_IN)} "
            f"Built in: {', '.join(BUILT_IN)}. Read the env's info as info.key, and give your own "
            "as file.py:name"
        )
    reward = resolve(user_code.fetch(name))
    if reward.names == ["lambda"]:
        return reward.relabel(name=name.rpartition(":")[2])
    return reward
