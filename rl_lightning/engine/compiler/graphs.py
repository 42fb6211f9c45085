"""Replaying compiled code on memory that never moves.

Making tensors and launching kernels cost more than a small network's arithmetic. So the kernels'
calls are noted once and then repeated: as a CUDA graph on a GPU, and from a list on a CPU.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl_lightning.engine.compiler import inductor, torch_private
from rl_lightning.engine.compiler.inductor import Compiled, Replay
from rl_lightning.engine.compiler.tracing import Trace

# CUDA graphs that were captured on one stream share a cuBLAS workspace, which lies in the memory
# of one of them (pytorch issue 193402). So none is let go until all are out of use.
_captured: list[Any] = []
_in_use: "weakref.WeakSet[Graph]" = weakref.WeakSet()


class Graph:
    """Takes the traced call's arguments, and returns its tensors. Undo `trace` after making one."""

    def __init__(self, compiled: Compiled, trace: Trace) -> None:
        # A CUDA graph holds only addresses, so these two keep what lies at them alive.
        self.compiled, self.inputs = compiled, trace.inputs
        self.slots, self.changed = trace.args, trace.changed_args
        on_cpu = trace.device.type == "cpu"
        self.replay = (
            inductor.kernel_calls(compiled, self.inputs) if on_cpu else self._capture(trace)
        )

    def __call__(self, *args: Tensor) -> Sequence[Tensor]:
        if args:
            torch_private.copy_each(self.slots, args)
        outputs = tuple(map(Tensor.clone, self._run()))  # the next run overwrites them
        for i in self.changed:
            args[i].copy_(self.slots[i])
        return outputs

    def _run(self) -> Sequence[Tensor]:
        if self.replay is None:
            return self.compiled(list(self.inputs))
        calls, outputs = self.replay
        for call in calls:
            call()
        return outputs

    def _capture(self, trace: Trace) -> Replay:
        self.compiled(list(self.inputs))  # it tunes its kernels on the first run
        trace.undo()
        if not _in_use:
            _captured.clear()
        _in_use.add(self)
        _captured.append(graph := torch.cuda.CUDAGraph())
        # Torch makes its own capture stream once, on whichever device first asks for it.
        stream = getattr(torch.cuda.graph, "default_capture_stream", None)
        if stream is not None and stream.device != trace.device:
            stream = torch.cuda.Stream(trace.device)
        with torch.cuda.graph(graph, stream=stream):
            return [graph.replay], self.compiled(list(self.inputs))
