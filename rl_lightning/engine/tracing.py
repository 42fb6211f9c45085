"""Tracing one call of a function, and noticing whatever a trace of it would get wrong."""

import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl_lightning.engine import randomness
from rl_lightning.engine.python_state import HOOKS, ROOT, Calls, Fact, Facts, blame, note_facts
from rl_lightning.engine.torch_private import Recorder
from rl_lightning.types import tensors_in

LEAKS = {"tolist", "numpy", "__array__", "__repr__", "__format__"}


class _Leaks(TorchFunctionMode):
    """Notices the ways of reading a tensor's values that pass by the recorder."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self.refuse = refuse

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in LEAKS:
            self.refuse(f"takes a tensor's values into Python, by `{func.__name__}`")
        return func(*args, **(kwargs or {}))


class Trace:
    """One real call of `function`, recorded. If `problem` is set, the call simply stands."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Tensor],
        roots: Sequence[Any],
        device: torch.device,
    ) -> None:
        self.problem: str | None = None
        self.device, self.random_state = device, randomness.get_state(device)
        facts, calls = note_facts(roots), Calls()
        self.recorder = Recorder(args, self._refuse)
        with _Leaks(self._refuse), self.recorder, calls.watching():
            self.result = function(*args)
        self.graph = self.recorder.finish(tensors_in(self.result))
        self.inputs = [tensor.detach() for tensor in self.recorder.inputs]
        self.args, self.changed_args = self.inputs[: len(args)], self.recorder.changed_args()
        self.problem = calls.problem or self.problem
        if not self.problem and (name := Facts(facts).changed()):
            self.problem = f"{calls.naming(name)} changes Python state: {name}"
        if not self.problem and any(x.device.type != device.type for x in self.inputs):
            self.problem = "a hook uses a tensor that is not on the GPU (make it a buffer)"
        read = calls.names() | {ROOT, HOOKS}
        held = self.recorder.inputs[len(args) :]
        addresses = [Fact("a tensor's data", x.data_ptr, x.data_ptr()) for x in held]
        self.facts = Facts([fact for fact in facts if fact.name in read] + addresses)

    def _refuse(self, what: str) -> None:
        stack = traceback.walk_stack(sys._getframe())
        inside = itertools.takewhile(lambda entry: entry[0].f_code is not _ENTRY, stack)
        self.problem = self.problem or f"{blame(inside) or 'the optimizer or a hook'} {what}"

    def undo(self) -> None:
        """Put every tensor and random stream back as it was before the call."""
        # Latest first: where two inputs share memory, only the earlier copy predates every write.
        for tensor, original in zip(self.inputs[::-1], self.recorder.originals[::-1]):
            if 0 not in tensor.stride():  # an expanded tensor can't have been written to
                tensor.copy_(original)
        randomness.set_state(self.random_state, self.device)


_ENTRY = Trace.__init__.__code__
