"""Finding the Python state that a trace would freeze.

A trace holds tensor operations only. A number that a hook reads becomes a constant in it, and a
hook's side effects happen once. So we note the values that hooks can reach, to see later whether
any has changed, and look through the code that ran for what a trace can't repeat.
"""

import contextlib
import functools
import itertools
import operator
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningModule
from torch import Tensor, nn

from rl_lightning.engine.torch_private import hooks_among

LIBRARIES = {"torch", "numpy", "lightning", "lightning_utilities", "gymnasium", "rl_lightning"}
LIBRARIES |= {"sympy", "mpmath", "typing_extensions", "triton", *sys.stdlib_module_names}
PLAIN = (bool, int, float, str, bytes, type(None))
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
MAX_DEPTH, MAX_ITEMS = 24, 256
ROOT = "optimizer settings or state"  # the name of what is reached through no attribute
HOOKS = "the hooks registered on modules"

# Bookkeeping that changes all the time. Hooks that reach into it are caught by name, below.
IGNORED = {name for name in vars(LightningModule()) if name.startswith("_")} | {
    "session",
    "task",
    "arguments",
    "settings",
}
REGISTRIES = {"_modules", "_parameters", "_buffers"}  # in which a module keeps attributes

UNREPEATABLE = {
    **dict.fromkeys(["print", "stdout", "stderr", "logging", "open"], "prints or writes"),
    **dict.fromkeys(["breakpoint", "set_trace"], "has a breakpoint"),
    **dict.fromkeys(["random", "default_rng"], "draws random numbers outside torch"),
    **dict.fromkeys(["time", "perf_counter", "monotonic"], "reads the clock"),
    **dict.fromkeys(
        [
            "env_steps",
            "steps_trained",
            "global_step",
            "current_epoch",
            "trainer",
            "logger",
            "session",
        ],
        "reads a Python counter of the run (add_schedule makes one a tensor)",
    ),
}


def is_users(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in LIBRARIES


def _place(code: CodeType, line: int) -> str:
    return f"{code.co_qualname.rpartition('<locals>.')[2]} ({code.co_filename}:{line})"


def blame(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of these frames that is the user's code, in words."""
    users = (
        _place(frame.f_code, line)
        for frame, line in frames
        if is_users(frame.f_globals.get("__name__"))
    )
    return next(users, None)


class Calls:
    """The code that runs inside `watching()`."""

    def __init__(self) -> None:
        self.codes: dict[CodeType, bool] = {}  # and whether each is the user's
        self.problem: str | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = sys.getprofile()
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)

    def _note(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event != "call" or code in self.codes:
            return
        module = frame.f_globals.get("__name__", "")
        self.codes[code] = is_users(module)
        logs = module == "logging" or module.startswith("lightning.") and "log" in code.co_name
        if logs and frame.f_back and (caller := blame([(frame.f_back, frame.f_back.f_lineno)])):
            self.problem = f"{caller} logs by itself; return metrics from the loss instead"
        if self.codes[code]:
            for name in code.co_names:
                if name in UNREPEATABLE:
                    where = _place(code, code.co_firstlineno)
                    self.problem = f"{where} {UNREPEATABLE[name]}: `{name}`"

    def names(self) -> set[str]:
        """Every attribute and variable that the code could have read."""
        texts = {c for code in self.codes for c in code.co_consts if isinstance(c, str)}
        return texts.union(*(code.co_names + code.co_freevars for code in self.codes))

    def naming(self, name: str) -> str:
        """The user's function that mentions `name`, in words."""
        for code, users in self.codes.items():
            if users and name in code.co_names + code.co_freevars:
                return _place(code, code.co_firstlineno)
        return "a hook"


class Fact(NamedTuple):
    name: str  # the attribute or variable through which the value is reached
    read: Callable[[], Any]
    value: Any


class Facts:
    """Plain values must stay equal, and anything else must stay the same object."""

    def __init__(self, facts: list[Fact]) -> None:
        # An attribute that was None or NaN, and may now be anything, is safer compared by identity.
        is_plain = [type(f.value) in (int, float, str, bytes) and f.value == f.value for f in facts]
        plain = list(itertools.compress(facts, is_plain))
        others = list(itertools.compress(facts, map(operator.not_, is_plain)))
        self.columns = [
            (same, [fact.read for fact in group], [fact.value for fact in group], group)
            for same, group in ((operator.eq, plain), (operator.is_, others))
        ]

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        for same, reads, values, facts in self.columns:
            # This runs before every block, so the usual case stays in C.
            if not all(map(same, map(operator.call, reads), values)):
                return next(fact.name for fact in facts if not same(fact.read(), fact.value))
        return None


def note_facts(roots: Iterable[Any]) -> list[Fact]:
    """Every value that can be reached from `roots` through attributes, items and users' code."""
    facts: list[Fact] = []
    seen: set[int] = set()
    hooks: list[dict[int, Any]] = []
    queue = deque((root, ROOT, 0) for root in roots)
    while queue:
        value, name, depth = queue.popleft()
        if isinstance(value, (*PLAIN, Tensor)) or id(value) in seen or depth > MAX_DEPTH:
            continue
        seen.add(id(value))
        for inner_name, read in _readers(value, name):
            facts.append(Fact(inner_name, read, read()))
            queue.append((facts[-1].value, inner_name, depth + 1))
        if not isinstance(value, type):
            queue.extend((cls, name, depth + 1) for cls in type(value).__mro__)
        if isinstance(value, nn.Module):
            hooks += (own := hooks_among(vars(value)))
            queue.extend((registered, HOOKS, depth + 1) for registered in own if registered)

    def count_hooks() -> int:  # one fact for all, as there are many and nearly all stay empty
        return sum(map(len, hooks))

    return [*facts, Fact(HOOKS, count_hooks, count_hooks())]


def _readers(value: Any, name: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    """A name and a way to read it, for each thing that `value` holds."""
    partial = functools.partial
    if isinstance(value, np.ndarray):
        yield name, lambda: hash(value.tobytes())
    elif isinstance(value, GENERATORS):
        yield name, lambda: hash(pickle.dumps(value))
    elif isinstance(value, itertools.count):
        yield name, value.__repr__
    elif isinstance(value, MethodType | BuiltinMethodType):
        yield from ((name, partial(getattr, value, p, None)) for p in ("__self__", "__func__"))
    elif isinstance(value, partial):
        yield from ((name, partial(getattr, value, part)) for part in ("func", "args", "keywords"))
    elif isinstance(value, dict):
        yield name, value.__len__
        yield from ((name, partial(value.get, key)) for key in list(value)[:MAX_ITEMS])
    elif isinstance(value, tuple):
        yield from ((name, partial(value.__getitem__, i)) for i in range(len(value))[:MAX_ITEMS])
    elif isinstance(value, list | deque | set):
        yield name, value.__len__
        if not isinstance(value, set):
            yield from ((name, partial(_item, value, i)) for i in range(len(value))[:MAX_ITEMS])
    elif isinstance(value, FunctionType):
        if is_users(value.__module__):
            code = value.__code__
            for variable, cell in zip(code.co_freevars, value.__closure__ or ()):
                yield variable, partial(_contents, cell)
            yield from ((n, partial(value.__globals__.get, n)) for n in code.co_names)
            yield name, partial(getattr, value, "__defaults__")
        yield name, partial(getattr, value, "__wrapped__", None)
    elif isinstance(value, type | ModuleType):
        if is_users(value.__module__ if isinstance(value, type) else value.__name__):
            names = [n for n in vars(value) if not n.startswith("__") or n == "__call__"]
            yield from ((n, partial(vars(value).get, n)) for n in names)
    elif isinstance(value, property):
        yield name, partial(getattr, value, "fget")
    elif hasattr(value, "__dict__"):
        attributes = vars(value)
        yield "a new attribute", attributes.__len__
        yield from ((n, partial(attributes.get, n)) for n in list(attributes) if n not in IGNORED)
        for registry in REGISTRIES & attributes.keys():
            holder = attributes[registry]
            yield from (
                (n if n.isidentifier() else registry, partial(holder.get, n)) for n in holder
            )


def _item(sequence: Any, index: int) -> Any:
    return sequence[index] if index < len(sequence) else None


def _contents(cell: Any) -> Any:
    with contextlib.suppress(ValueError):  # a variable that has no value yet
        return cell.cell_contents
