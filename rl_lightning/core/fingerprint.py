"""Telling whether the user's code has been edited, so that a resume never mixes two versions.

What counts is the compiled code and the values that it reads. Comments, docstrings, layout and
whatever else is in the same file don't.
"""

import argparse
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import itertools
import numbers
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor, nn

from rl_lightning.core.stored import ABSENT, plain
from rl_lightning.engine.authors import is_ours, is_users
from rl_lightning.envs import TensorEnv
from rl_lightning.envs.task import Task

Fingerprint = dict[str, dict[str, str]]
"""For the reward, the env and the algorithm: a digest of each function and value, by its name."""

MAX_DEPTH, MAX_OBJECTS, MAX_BYTES = 60, 200_000, 2**28  # it is taken for every checkpoint
MISSING = object()
PYTHON = "the version of Python, so that code can't be compared"
BY_THEIR_TEXT = (
    numbers.Number,
    np.generic,
    str,
    bytes,
    type(None),
    range,
    slice,
    enum.Enum,
    os.PathLike,
)
VARIABLES = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}


def of_run(reward: Any, true: Any, task: Task, cls: type, settings: dict[str, Any]) -> Fingerprint:
    def terms(reward: Any) -> list[Any]:
        parts = getattr(reward, "weights", ())  # a loaded agent may only know a reward's name
        return [x for part in parts for x in (part.function, part.is_potential)]

    elsewhere = {"env", "env_kwargs", "reward", "true_reward"}
    objects = [x for k, x in settings.items() if k not in elsewhere and ABSENT in str(plain(x))]
    parts = {
        "reward": terms(reward),
        "true reward": terms(true),
        "env": task.code(),
        "algorithm": [parent for parent in cls.__mro__ if is_users(parent.__module__)] + objects,
    }
    return {name: _Reader(roots).digests for name, roots in parts.items()}


def constant(whole: Fingerprint, before: Fingerprint, after: Fingerprint) -> Fingerprint:
    """`whole`, less what a run has itself changed: a curriculum's weight is state, not code."""
    return {
        part: {k: x for k, x in digests.items() if before[part].get(k) == after[part].get(k)}
        for part, digests in whole.items()
    }


def edits(before: Fingerprint, after: Fingerprint) -> list[str]:
    """In words, what differs."""
    found = []
    for part in sorted(before.keys() & after.keys()):
        old, new = before[part], after[part]
        if names := [name for name in new if old.get(name, new[name]) != new[name]]:
            found.append(f"the {part} ({PYTHON if PYTHON in names else ', '.join(names)})")
    return found


class _Reader:
    def __init__(self, roots: list[Any]) -> None:
        self.digests: dict[str, str] = {}
        self.texts: dict[int, tuple[Any, str]] = {}
        self.depth = 0
        self.packages = {_package(root) for root in roots}
        self._note("what it is made of", roots)

    def _note(self, name: str, value: Any) -> None:
        numbered = (f"{name} #{n}" if n > 1 else name for n in itertools.count(1))
        name = next(label for label in numbered if label not in self.digests)
        self.digests[name], self.limit = "", len(self.texts) + MAX_OBJECTS
        self.digests[name] = _digest(self._text(value).encode())

    def _is_editable(self, value: Any) -> bool:
        """An installed package counts only if it defines the part itself."""
        if not is_users(value.__module__):
            return False
        file = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
        return "-packages" not in file or _package(value) in self.packages

    def _text(self, value: Any) -> str:
        if isinstance(value, (*BY_THEIR_TEXT, gym.Space)):
            return repr(value)
        if id(value) not in self.texts:
            if self.depth > MAX_DEPTH or len(self.texts) > self.limit:
                return "..."
            self.texts[id(value)] = value, type(value).__name__  # for what refers back to it
            self.depth += 1
            with contextlib.suppress(Exception):  # a stranger's object may raise at any touch
                self.texts[id(value)] = value, _digest(self._contents(value).encode())
            self.depth -= 1
        return self.texts[id(value)][1]

    def _contents(self, value: Any) -> str:
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, CodeType):
            # A local variable goes by its number, so that it may be renamed.
            steps = dis.get_instructions(value)
            return self._text(
                [(s.opname, s.arg if "_FAST" in s.opname else s.argval) for s in steps]
            )
        if isinstance(value, Mapping):
            return str(sorted(f"{self._text(k)}: {self._text(x)}" for k, x in value.items()))
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._text, value)))
        if isinstance(value, list | tuple | collections.deque):
            return f"[{', '.join(map(self._text, value))}]"
        if hasattr(type(value), "to_numpy"):  # a table
            return self._text([value.to_numpy(), list(getattr(value, "columns", ()))])
        if isinstance(value, np.ndarray | Tensor):
            rows = value[:: 1 + value.nbytes // MAX_BYTES] if value.ndim else value
            array = np.ascontiguousarray(
                rows.numpy(force=True) if isinstance(rows, Tensor) else rows
            )
            if array.dtype.hasobject:
                return self._text(array.tolist())
            return f"{tuple(value.shape)} {_digest(array.ravel().view(np.uint8).data)}"
        return self._text(type(value)) + self._text(self._state(value))

    def _state(self, value: Any) -> Any:
        """Of a library's object, only what doesn't depend on the library's version."""
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return value.fget
        if isinstance(value, nn.Module):
            own = {k: x for k, x in vars(value).items() if k[0] != "_" and k != "training"}
            own = own if self._is_editable(type(value)) else {}
            return [own, *value.parameters(False), *value.buffers(False), *value.children()]
        if hasattr(type(value), "__wrapped__") or "__wrapped__" in getattr(value, "__dict__", ()):
            return value.__wrapped__
        is_data = isinstance(value, SimpleNamespace | argparse.Namespace)
        kind = type(value)
        if (
            is_data
            or dataclasses.is_dataclass(value)
            or is_ours(kind.__module__)
            or self._is_editable(kind)
        ):
            return object.__getstate__(value) if not is_data else vars(value)
        return getattr(value, "__name__", None)

    def _definition(self, value: Any) -> str:
        if not self._is_editable(value):
            return value.__qualname__
        name = value.__qualname__.rpartition("<locals>.")[2]
        self.digests[PYTHON] = "{}.{}".format(*sys.version_info)
        self._class(value, name) if isinstance(value, type) else self._function(value, name)
        return name

    def _function(self, function: Any, name: str) -> None:
        while not is_users(function.__globals__.get("__name__")) and hasattr(
            function, "__wrapped__"
        ):
            function = function.__wrapped__  # a library's decorator
            if not isinstance(function, FunctionType):
                return self._note(name, function)
        self._note(name, function.__code__)
        self._note(f"the defaults of {name}", [function.__defaults__, function.__kwdefaults__])
        scope = dict(function.__globals__)
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                scope[variable] = cell.cell_contents
        for path, value in dict(_reads(function.__code__, scope)).items():
            self._note(_label(path, value), value)
        return None

    def _class(self, cls: type, name: str) -> None:
        unused = ("render", "close", "metadata") if issubclass(cls, gym.Env | TensorEnv) else ()
        members = {
            key: member
            for key, member in vars(cls).items()
            if key not in unused and (not key.startswith("__") or isinstance(member, FunctionType))
        }
        self._note(name, [cls.__bases__, sorted(members)])
        for key, member in members.items():
            self._note(_label(f"{name}.{key}", member), member)


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _label(path: str, value: Any) -> str:
    """A function or a class has an entry of its own, under its name."""
    return f"what {path} refers to" if isinstance(value, FunctionType | type) else path


def _reads(code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """What code takes from outside: of `config["gravity"]` or `args.gravity`, that one value."""
    steps = list(dis.get_instructions(code))
    for i, step in enumerate(steps):
        if isinstance(step.argval, CodeType):
            yield from _reads(step.argval, scope)
        elif step.opname in VARIABLES and step.argval in scope:
            path, value = step.argval, scope[step.argval]
            rest = iter(steps[i + 1 :])
            for after in rest:
                if after.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    inner = inspect.getattr_static(value, after.argval, MISSING)
                    is_bound = hasattr(inner, "__get__") and not isinstance(value, ModuleType)
                    if inner is MISSING or is_bound:
                        break
                    path, value = f"{path}.{after.argval}", inner
                elif after.opname == "LOAD_CONST" and _is_lookup(value, after.argval, next(rest)):
                    path, value = f"{path}[{after.argval!r}]", value[after.argval]
                else:
                    break
            # A library's own variables, such as `sys.argv` or `os.environ`, are not the user's.
            if not isinstance(root := scope[step.argval], ModuleType) or is_users(root.__name__):
                yield path, value


def _is_lookup(holder: Any, key: Any, step: dis.Instruction) -> bool:
    is_subscript = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
    return is_subscript and isinstance(holder, dict) and isinstance(key, str) and key in holder


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
