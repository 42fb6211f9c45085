"""Running a function of tensors as compiled code wherever that gives the same result."""

import contextlib
import contextvars
import functools
import logging
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rl_lightning.engine.authors import is_users
from rl_lightning.engine.compiler import inductor
from rl_lightning.engine.compiler.graphs import Graph
from rl_lightning.engine.compiler.inspection import Inspection
from rl_lightning.engine.compiler.tracing import Trace
from rl_lightning.types import StaleTraceError, UsageError, map_tensors

log = logging.getLogger(__name__)

MAX_RETRACES = 3  # a value that keeps changing costs more in compiling than compiling saves
FALSE_ALARM_BLOCKS = 32  # what it takes compiled code to win back the time of one more recording
# Blocks between recordings that verify a trace: at first and at most, and without the user's code.
VERIFY_FIRST, VERIFY_EVERY, VERIFY_BUILT_IN = 16, 1_024, 16_384

_shape_and_dtype = operator.attrgetter("shape", "dtype")
_interpreting = contextvars.ContextVar("interpreting", default=False)


@contextlib.contextmanager
def without_compiler() -> Iterator[None]:
    """Inside, traces are run as they are. It checks in a moment that hooks trace faithfully."""
    token = _interpreting.set(True)
    try:
        yield
    finally:
        _interpreting.reset(token)


def why_not_compile(device: torch.device) -> str | None:
    """None if a trial function compiles. A compiler may be there and yet lack a header."""
    return None if _interpreting.get() else _trial(device.type)


@functools.cache
def _trial(kind: str) -> str | None:
    try:
        trace = Trace(torch.neg, [torch.ones(2, device=kind)], torch.device(kind))
        _compile(trace)(list(trace.inputs))
    except Exception as error:
        return _cause(error)
    return None


def _cause(error: Exception) -> str:
    """The line that matters, from what may be pages of a compiler's output."""
    text = str(error).strip()
    if "InvalidCxxCompiler" in f"{error!r}{text}":
        return "compiling needs a C++ compiler, such as g++"
    line = re.search(r"(fatal )?error: (?!C\+\+ compile error).*", text)
    first = line[0] if line else f"{type(error).__name__}: {text}".partition("\n")[0]
    return f"compiling failed with {first:.300}"


class Engine:
    """Accelerates functions on one device. `roots` hold the Python state that they may read.

    If it `insists`, a failure of the compiler is an error.
    """

    def __init__(
        self,
        device: torch.device,
        compile: bool = False,
        roots: Sequence[Any] = (),
        insists: bool = False,
    ) -> None:
        self.device, self.compile, self.roots, self.insists = device, compile, list(roots), insists
        self.ignored: list[Any] = []  # reachable, but it reaches traces through tensors
        self.refused: dict[str, str] = {}  # the functions that run eagerly, and why
        self.functions: list[Accelerated] = []
        self.tracing = False

    def accelerate(self, function: Callable[..., Any], name: str, *roots: Any) -> "Accelerated":
        """`function` takes tensors, returns tensors, and changes other tensors only in place."""
        own = [function] if is_users(getattr(function, "__module__", "functools")) else []
        self.functions.append(Accelerated(self, function, name, [*self.roots, *roots, *own]))
        return self.functions[-1]

    def refuse(self, name: str, reason: str) -> None:
        if reason not in self.refused.values():
            log.warning(f"Running {name} eagerly, which is slower: {reason}.")
        self.refused[name] = reason

    def verify(self, only_users: bool = False) -> None:
        """Raise if a trace that has been used since the last time is not what its code does now."""
        for function in self.functions:
            for variant in function.variants.values():
                is_due = variant.is_unverified and (variant.has_users_code or not only_users)
                if is_due and not variant.guard.changed():
                    function.verify(variant)


class Variant:
    """A function, compiled for arguments of one layout."""

    def __init__(self, trace: Trace, inspection: Inspection) -> None:
        self.graph = Graph(_compile(trace), trace)
        self.run = _returning(trace.result, self.graph)
        self.text, self.memory = trace.text, _addresses(trace)
        self.grad_enabled = torch.is_grad_enabled()
        self.watch(trace, inspection)
        self.is_proven = self.is_unverified = False  # proven: by a second call, on other data

    def watch(self, trace: Trace, inspection: Inspection) -> None:
        self.guard, self.has_users_code = inspection.guard, bool(inspection.users)
        for x in trace.held:
            inspection.reach.guard_tensor(x)

    def matches(self, trace: Trace) -> bool:
        return not trace.problem and (trace.text, _addresses(trace)) == (self.text, self.memory)


class Accelerated:
    def __init__(
        self, engine: Engine, function: Callable[..., Any], name: str, roots: list[Any]
    ) -> None:
        self.engine, self.function, self.name, self.roots = engine, function, name, roots
        self.variants: dict[Any, Variant] = {}
        self.retraces = self.false_alarms = self.blocks = self.verified_at = 0
        self.changed_python = False  # did the latest recorded call?

    def __call__(self, *args: Tensor) -> Any:
        run = self.bind(*args)
        return self._record_and_call(args) if run is self else run(*args)

    def bind(self, *args: Tensor, among_users_code: bool = False) -> Callable[..., Any]:
        """The quickest right way to call the function on tensors laid out like these.

        It checks nothing further, so use it only until other code has had a chance to run. Say
        `among_users_code` if an env steps between calls, as that may change what a hook reads.
        """
        if not self.engine.compile or self.name in self.engine.refused:
            return self.function
        variant = self.variants.get(_layout(args))
        if not variant or not variant.is_proven or among_users_code and variant.has_users_code:
            return self
        if variant.guard.changed():
            return self
        self.blocks += 1
        soon = min(VERIFY_FIRST + 3 * self.verified_at, VERIFY_EVERY)
        if self.blocks - self.verified_at >= (soon if variant.has_users_code else VERIFY_BUILT_IN):
            self.verify(variant)
        variant.is_unverified = True
        return variant.run

    def verify(self, variant: Variant) -> None:
        """The net under the guard. It inspects no code, so no way of reaching a value gets past."""
        with torch.set_grad_enabled(variant.grad_enabled):
            trace = self._record(variant.graph.slots)
        trace.undo()
        if not variant.matches(trace):
            raise StaleTraceError(
                f"{self.name} no longer computes what was compiled: it reads a value that has "
                "changed unseen, so the latest blocks may have used the old one. No checkpoint "
                "holds them. Keep that value in a buffer, or resume with compile=False"
            )
        variant.is_unverified, self.verified_at = False, self.blocks

    def _record(self, args: Sequence[Tensor], inspection: Inspection | None = None) -> Trace:
        self.engine.tracing = True
        try:
            return Trace(self.function, args, self.engine.device, inspection)
        finally:
            self.engine.tracing = False

    def _record_and_call(self, args: Sequence[Tensor]) -> Any:
        """A first or a second call, or one after a change."""
        key = _layout(args)
        earlier = self.variants.get(key)
        change = earlier.guard.changed() if earlier else None
        inspection = Inspection(self.roots, self.engine.ignored)
        trace = self._record(args, inspection)
        if problem := trace.problem or self._objection(trace, inspection, earlier, change):
            return self._give_up(problem, trace.stand(args))
        if self.changed_python:  # for the first time, as when an optimizer makes its state
            return trace.stand(args)
        # Compiled and eager code round differently. Undoing the traced call means that a resumed
        # run, which traces at another step, computes exactly what the unbroken run does.
        trace.undo()
        try:
            if earlier and earlier.matches(trace):
                variant = earlier
                variant.watch(trace, inspection)
            else:
                variant = self.variants[key] = Variant(trace, inspection)
            agrees = variant.is_proven or trace.is_repeated_by(variant.graph)
        except Exception as error:
            trace.undo()
            if self.engine.insists:
                raise UsageError(
                    f"compile is true, but for {self.name}, {_cause(error)}"
                ) from error
            return self._give_up(_cause(error), self.function(*args))
        if not agrees:
            return self._give_up("compiled, it gave another result", self.function(*args))
        variant.is_proven = variant.is_unverified = variant is earlier
        return variant.run(*args)

    def _objection(
        self, trace: Trace, inspection: Inspection, earlier: Variant | None, change: str | None
    ) -> str | None:
        """Why to stop trying, if what has happened so far is a reason."""
        name = inspection.guard.changed() or inspection.reach.addresses.changed()
        again, self.changed_python = self.changed_python, bool(name)
        if name and again:
            return f"{inspection.naming(name)} changes Python state: {name}"
        if not earlier:
            return None
        is_same = earlier.matches(trace)
        if not (is_same or change):
            return f"{inspection.naming('')} does something else each time that it is called"
        if change and (is_same or name):
            self.false_alarms += 1
        elif change:
            self.retraces += 1
        allowed = 2 * MAX_RETRACES + self.blocks // FALSE_ALARM_BLOCKS
        if self.retraces > MAX_RETRACES or self.false_alarms > allowed:
            return f"a Python value that it reads keeps changing: {change}"
        return None

    def _give_up(self, reason: str, result: Any) -> Any:
        self.variants.clear()
        self.engine.refuse(self.name, reason)
        return result


def _layout(args: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple(map(_shape_and_dtype, args))


def _addresses(trace: Trace) -> list[int]:
    return [tensor.data_ptr() for tensor in trace.held]


def _compile(trace: Trace) -> inductor.Compiled:
    make = functools.partial(trace.recorder.graph, trace.outputs)
    if _interpreting.get():
        graph = make()
        return torch.no_grad()(lambda inputs: graph.forward(*inputs))
    attempt = functools.partial(
        inductor.compile_graph, make, trace.inputs, trace.device.type == "cpu"
    )
    try:
        return attempt()
    except RuntimeError as error:
        if _cause(error).startswith(("compiling needs", "compiling failed with fatal error")):
            raise
        return attempt()  # once more: Ctrl-C reaches the compiler too, while the block goes on


def _returning(result: Any, program: Graph) -> Callable[..., Any]:
    """`program`, with its tensors laid out as in the function's `result`."""
    if isinstance(result, Tensor):
        return lambda *args: program(*args)[0]
    if type(result) is tuple and all(isinstance(x, Tensor) for x in result):
        return program
    structure = map_tensors(lambda _: torch.empty(0), result)

    def structured(*args: Tensor) -> Any:
        outputs = iter(program(*args))
        return map_tensors(lambda _: next(outputs), structure)

    return structured
