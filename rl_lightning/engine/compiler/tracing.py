"""Tracing one call of a function, and noticing whatever a trace of it would get wrong."""

import contextlib
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rl_lightning.engine import randomness
from rl_lightning.engine.authors import blame
from rl_lightning.engine.compiler.inspection import Inspection
from rl_lightning.engine.compiler.recorder import Recorder
from rl_lightning.types import tensors_in

LEAKS = {"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "__deepcopy__"}
FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}


class _Leaks(TorchFunctionMode):
    """Notices the ways of reading a tensor's values that pass by the recorder."""

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self.refuse = refuse

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        lists = (x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple))
        if name in LEAKS or name in FROM_LISTS and any(map(tensors_in, lists)):
            self.refuse(f"takes a tensor's values into Python, by `{name}`")
        return func(*args, **kwargs)


class Trace:
    """One real call of `function` on copies of `args`, recorded. It stands until it is undone."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Tensor],
        device: torch.device,
        inspection: Inspection | None = None,
    ) -> None:
        self.problem: str | None = None
        self.device, self.random_state = device, randomness.get_state(device)
        self.args = [x.clone(memory_format=torch.contiguous_format) for x in args]
        self.recorder = recorder = Recorder(self.args, device, self._refuse)
        with (
            torch.autograd.set_multithreading_enabled(False),  # a GPU's backward pass too is seen
            _Leaks(self._refuse),
            recorder,
            inspection.watching() if inspection else contextlib.nullcontext(),
        ):
            self.result = function(*self.args)
        self.problem = inspection and inspection.problem or self.problem
        self.outputs = tensors_in(self.result)
        self.text = recorder.text(self.outputs)
        self.inputs = [tensor.detach() for tensor in recorder.inputs]
        self.changed_args = [i for i, x in enumerate(self.args) if x in recorder.written]
        self.held = [x for x in recorder.inputs if x not in recorder.constants][len(args) :]
        self.after: list[Tensor] = []

    def _refuse(self, what: str) -> None:
        stack = traceback.walk_stack(sys._getframe())
        inside = itertools.takewhile(lambda entry: entry[0].f_code is not _ENTRY, stack)
        self.problem = self.problem or f"{blame(inside) or 'the optimizer or a hook'} {what}"

    def stand(self, args: Sequence[Tensor]) -> Any:
        """Let this be the caller's call."""
        for i in self.changed_args:
            args[i].copy_(self.args[i])
        return self.result

    def undo(self) -> None:
        """Put every tensor and random stream back as it was before the call."""
        self.after = self.after or self._effects(self.outputs)
        # Latest first: where two writes share memory, only the earlier copy predates both.
        for write in reversed(self.recorder.writes):
            write.undo()
        randomness.set_state(self.random_state, self.device)

    def _effects(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [x.detach().clone() for x in outputs] + [w.read() for w in self.recorder.writes]

    def is_repeated_by(self, run: Callable[..., Sequence[Tensor]]) -> bool:
        """Does `run` return and change what the call did, but for rounding? It leaves both undone.

        Rounding can tip a choice, or be all there is to a gradient, so a few numbers may differ.
        """
        self.undo()
        got = self._effects(run(*self.args))
        self.undo()
        if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in self.after]:
            return False
        starts = [None] * len(self.outputs) + [write.before for write in self.recorder.writes]
        tallies = list(map(_tally, got, self.after, starts))
        is_pooled = [x is not None and x.is_floating_point() for x in starts]
        pooled = sum(itertools.compress(tallies, is_pooled), torch.zeros(2, device=self.device))
        apart = [tally for tally, in_pool in zip(tallies, is_pooled) if not in_pool]
        wrong, count = torch.stack([pooled, *apart]).unbind(1)
        return bool((wrong <= 0.05 * count).all())


def _tally(got: Tensor, wanted: Tensor, start: Tensor | None) -> Tensor:
    """How many numbers differ by more than rounding, and how many the call had a part in."""
    right = (got == wanted) | got.isnan() & wanted.isnan()
    if got.is_floating_point() and got.numel():
        change = wanted if start is None else wanted - start
        slack = 1e-2 * change.nan_to_num(0, 0, 0).abs().max() + 1e-6 * wanted.abs()
        right |= (got - wanted).abs() <= slack + (1e-4 if start is None else 0)
    moved = torch.ones_like(right) if start is None else wanted != start
    return torch.stack([(~right).sum(), moved.sum()]).float()


_ENTRY = Trace.__init__.__code__
