"""Running a function of tensors as compiled code wherever that gives the same result."""

import contextlib
import contextvars
import copy
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rl_lightning.engine import torch_private
from rl_lightning.engine.graphs import Graph
from rl_lightning.engine.python_state import Facts
from rl_lightning.engine.tracing import Trace
from rl_lightning.types import map_tensors

log = logging.getLogger(__name__)

MAX_RETRACES = 3  # a value that keeps changing costs more in compiling than compiling saves

_interpreting = contextvars.ContextVar("interpreting", default=False)


@functools.cache
def _has_compiler(device: torch.device) -> bool:
    """Says why not, once, if not."""
    if device.type == "cpu" and not torch_private.has_compiler():
        log.warning(
            "Running eagerly, which is slower: compiling needs a C++ compiler, such as g++."
        )
        return False
    return True


def can_compile(device: torch.device) -> bool:
    return _interpreting.get() or _has_compiler(device)


@contextlib.contextmanager
def without_compiler() -> Iterator[None]:
    """Inside, traces are run as they are. It checks in a moment that hooks trace faithfully."""
    token = _interpreting.set(True)
    try:
        yield
    finally:
        _interpreting.reset(token)


class Engine:
    """Accelerates functions on one device. `roots` hold the Python state that they may read."""

    def __init__(
        self, device: torch.device, compile: bool = False, roots: Sequence[Any] = ()
    ) -> None:
        self.device, self.compile, self.roots = device, compile, list(roots)
        self.refused: dict[str, str] = {}  # the functions that run eagerly, and why
        self.tracing = False

    def accelerate(self, function: Callable[..., Any], name: str, *roots: Any) -> "Accelerated":
        """`function` takes tensors, returns tensors, and changes other tensors only in place."""
        return Accelerated(self, function, name, [*self.roots, *roots])

    def refuse(self, name: str, reason: str) -> None:
        if reason not in self.refused.values():
            log.warning(f"Running {name} eagerly, which is slower: {reason}.")
        self.refused[name] = reason


class Accelerated:
    def __init__(
        self, engine: Engine, function: Callable[..., Any], name: str, roots: list[Any]
    ) -> None:
        self.engine, self.function, self.name, self.roots = engine, function, name, roots
        self.variants: dict[Any, tuple[Callable[..., Any], Facts]] = {}
        self.retraces = 0

    def __call__(self, *args: Tensor) -> Any:
        return self.bind(*args)(*args)

    def bind(self, *args: Tensor) -> Callable[..., Any]:
        """The quickest right way to call the function on tensors laid out like these.

        It checks nothing further, so use it only until other code has had a chance to run.
        """
        if not self.engine.compile or self.name in self.engine.refused:
            return self.function
        key = _layout(args)
        if key in self.variants:
            run, facts = self.variants[key]
            if not (name := facts.changed()):
                return run
            del self.variants[key]
            self.retraces += 1
            if self.retraces > MAX_RETRACES:
                self.engine.refuse(
                    self.name, f"a Python value that it reads keeps changing: {name}"
                )
                return self.function
        bound: list[Callable[..., Any]] = []

        def first_call(*args: Tensor) -> Any:
            if bound:
                return bound[0](*args)
            result = self._compile_and_call(args)
            bound.append(self.bind(*args))
            return result

        return first_call

    def _compile_and_call(self, args: Sequence[Tensor]) -> Any:
        engine = self.engine
        engine.tracing = True
        try:
            copies = [x.clone(memory_format=torch.contiguous_format) for x in args]
            trace = Trace(self.function, copies, self.roots, engine.device)
        finally:
            engine.tracing = False
        if trace.problem:
            for i in trace.changed_args:
                args[i].copy_(copies[i])
            engine.refuse(self.name, trace.problem)
            return trace.result
        # Compiled and eager code round differently. Undoing the traced call means that a resumed
        # run, which traces at another step, computes exactly what the unbroken run does.
        trace.undo()
        try:
            run = _runner(trace)
        except Exception as error:
            trace.undo()
            engine.refuse(self.name, f"compiling failed with {error!r:.200}")
            return self.function(*args)
        self.variants[_layout(args)] = run, trace.facts
        return run(*args)


def _layout(args: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple((arg.shape, arg.dtype) for arg in args)


def _compile(trace: Trace) -> torch_private.Compiled:
    graph, on_cpu = trace.graph, trace.device.type == "cpu"
    if _interpreting.get():
        return torch.no_grad()(lambda inputs: graph(*inputs))
    try:
        return torch_private.inductor(copy.deepcopy(graph), trace.inputs, on_cpu)
    except RuntimeError:  # once more: Ctrl-C reaches the compiler too, while the block goes on
        return torch_private.inductor(graph, trace.inputs, on_cpu)


def _runner(trace: Trace) -> Callable[..., Any]:
    """The compiled trace, taking and returning what the function does."""
    program = Graph(_compile(trace), trace)
    if isinstance(trace.result, Tensor):
        return lambda *args: program(*args)[0]
    if type(trace.result) is tuple and all(isinstance(x, Tensor) for x in trace.result):
        return program
    structure = map_tensors(lambda _: torch.empty(0), trace.result)

    def structured(*args: Tensor) -> Any:
        outputs = iter(program(*args))
        return map_tensors(lambda _: next(outputs), structure)

    return structured
