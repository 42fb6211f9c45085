"""Watching the Python code that runs during a trace, for what the trace would freeze.

A trace holds tensor operations only. A number that a hook reads becomes a constant in it, and a
hook's side effects happen once. All code is inspected but torch's own and what that calls.
"""

import contextlib
import dis
import gc
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from torch.optim import Optimizer

from rl_lightning.engine.authors import blame, is_ours, is_trusted, is_users, place
from rl_lightning.engine.compiler.kinds import is_library_module
from rl_lightning.engine.compiler.reach import MISSING, Reach

COUNTERS = {"env_steps", "steps_trained", "global_step", "current_epoch"}
COUNTERS |= {"trainer", "logger", "session", "param_groups"}
HARMLESS_DUNDERS = {"__name__", "__class__", "__init__", "__call__", "__getitem__", "__len__"}
NOT_THE_CALLS_OWN = {"_find_and_load", "__torch_dispatch__"}  # imports, and the recorder

# Only for messages: anything else that can't be guarded is refused too.
EXPLANATIONS = {
    r"random": "draws random numbers outside torch",
    r"^(time|datetime)\.": "reads the clock",
    r"^(builtins\.print|_?io\.)": "prints or writes",
    r"^builtins\.breakpoint": "has a breakpoint",
    r"^builtins\.|^operator\.": "looks up a name that it works out as it runs",
    r"": "reads something that could change unseen",
}


class Inspection:
    """After `watching()`, `problem` says why the call can't be repeated without its Python code.

    If it is None, the call can be, for as long as nothing in `guard` has changed.
    """

    def __init__(self, roots: Iterable[Any], ignored: Iterable[Any]) -> None:
        self.problem: str | None = None
        self.reach = Reach(self._opaque, ignored)
        self.guard = self.reach.guard
        self.users: list[CodeType] = []
        self.codes: set[tuple[CodeType, bool]] = set()
        self.frames: dict[FrameType | None, bool | None] = {}  # inspected? None if passed over
        for root in roots:
            self.reach.add(root, "the optimizer's settings or state, or an objective")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous, collects = sys.getprofile(), gc.isenabled()
        gc.disable()  # or some stranger's `__del__` might run
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)
            getattr(previous, "enable", tuple)()  # cProfile's is no function
            self.frames.clear()
            if collects:
                gc.enable()
        inner = {
            const for code in self.users for const in code.co_consts if type(const) is CodeType
        }
        for code in self.users:
            if code not in inner and code not in self.reach.edges:
                self._refuse(f"{place(code)} is called by a way that can't be followed")

    def naming(self, name: str) -> str:
        """The user's function that mentions `name`, in words."""
        mentions = (c for c in self.users if name in c.co_names + c.co_freevars)
        code = next(mentions, next(iter(self.users), None))
        return place(code) if code else "a hook"

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _opaque(self, name: str, value: Any) -> None:
        named = value if hasattr(value, "__qualname__") else type(value)
        what = f"{named.__module__}.{named.__qualname__}"
        if named is not value and named.__module__ == "builtins":
            what = named.__qualname__
        why = next(words for sign, words in EXPLANATIONS.items() if re.search(sign, what))
        self._refuse(f"{self.naming(name)} {why}: `{name}`")

    def _note(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call" or self.problem:
            return
        code, module = frame.f_code, frame.f_globals.get("__name__")
        caller = self.frames.get(frame.f_back, False)
        if caller is None or code.co_name in NOT_THE_CALLS_OWN and not is_users(module):
            self.frames[frame] = None
            return
        inspected = not is_trusted(module) and (caller or is_users(module) or is_ours(module))
        self.frames[frame] = inspected
        if (code, inspected) not in self.codes:
            self.codes.add((code, inspected))
            try:
                self._enter(frame, module or "", inspected)
            except Exception as error:
                self._refuse(f"inspecting {place(code)} failed with {error!r:.200}")

    def _enter(self, frame: FrameType, module: str, inspected: bool) -> None:
        code, scope = frame.f_code, frame.f_globals
        if is_users(module):
            self.users.append(code)
            is_optimizer = isinstance(frame.f_locals.get("self"), Optimizer)
            for name in sorted(COUNTERS.intersection(code.co_names)):
                if not is_optimizer:
                    self._refuse(
                        f"{place(code)} reads a Python counter of the run (add_schedule makes "
                        f"one a tensor): `{name}`"
                    )
        elif inspected and (
            module == "logging" or re.match(r"lightning\..*log", module + code.co_name)
        ):
            caller = frame.f_back and blame([(frame.f_back, frame.f_back.f_lineno)])
            self._refuse(f"{caller or 'a hook'} logs by itself; return metrics from the loss")
        texts = [const for const in code.co_consts if isinstance(const, str)]
        self.reach.use([code, *code.co_names, *texts], inspected)
        if inspected:
            self._read(frame, is_users(module))
        else:  # such as the hooks that torch keeps for all modules
            for name in code.co_names:
                if "hook" in name and isinstance(scope.get(name), dict):
                    self.reach.variable(scope, name, False)

    def _read(self, frame: FrameType, is_users_code: bool) -> None:
        code, scope = frame.f_code, frame.f_globals
        steps = list(dis.get_instructions(code))
        for i, step in enumerate(steps):
            name, rest = step.argval, steps[i + 1 : i + 9]
            if step.opname == "IMPORT_NAME":
                self._refuse(f"{place(code)} imports as it runs: `{name}`")
            elif step.opname == "LOAD_DEREF" and is_library_module(frame.f_locals.get(name)):
                self._read_library(frame.f_locals[name], name, rest)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
                value = scope.get(name, MISSING)
                if is_library_module(value):
                    self._read_library(value, name, rest)
                elif value is MISSING and name in frame.f_builtins:
                    if not (name == "getattr" and _names_its_attribute(rest)):
                        self.reach.add(frame.f_builtins[name], name, True)
                elif is_users_code or not callable(value):
                    self.reach.variable(scope, name, True)
                else:
                    self.reach.add(value, name, True)
            elif is_users_code and step.opcode in dis.hasname and _is_special(name):
                self._refuse(f"{place(code)} reaches into Python's own machinery: `{name}`")

    def _read_library(self, module: Any, name: str, steps: list[dis.Instruction]) -> None:
        """Follow `np.random.normal` to its end, and no other part of `np`."""
        for step in steps:
            if step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                break
            name, value = step.argval, getattr(module, step.argval, None)
            if not is_library_module(value):
                return (
                    self.reach.add(value, name, True)
                    if callable(value)
                    else self.reach.variable(vars(module), name, True)
                )
            module = value
        return self.reach.add(module, name, True)


def _is_special(name: str) -> bool:
    return name[:2] == name[-2:] == "__" and name not in HARMLESS_DUNDERS


def _names_its_attribute(steps: list[dis.Instruction]) -> bool:
    """Do these, which follow the loading of `getattr`, call it as `getattr(x.y, "name")`?"""
    words = " ".join(step.opname for step in steps)
    loads = r"LOAD_(FAST\w*|DEREF|GLOBAL) (LOAD_ATTR )*LOAD_CONST (LOAD_CONST )?(PRE)?CALL\b"
    return bool(re.match(loads, words))
