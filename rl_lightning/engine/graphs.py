"""Replaying compiled code on memory that never moves.

Making tensors and launching kernels cost more than a small network's arithmetic. So the kernels'
calls are noted once and then repeated: as a CUDA graph on a GPU, and from a list on a CPU.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rl_lightning.engine import torch_private
from rl_lightning.engine.torch_private import Compiled, Replay
from rl_lightning.engine.tracing import Trace


class Graph:
    """Takes the traced call's arguments, and returns its tensors. Making one changes nothing."""

    def __init__(self, compiled: Compiled, trace: Trace) -> None:
        # A CUDA graph holds only addresses, so these two keep what lies at them alive.
        self.compiled, self.inputs = compiled, trace.inputs
        self.slots, self.changed = trace.args, trace.changed_args
        capture = torch_private.kernel_calls if trace.device.type == "cpu" else _cuda_graph
        self.replay = capture(compiled, self.inputs)
        trace.undo()
        self._run()  # so that a failure comes now, while the function can still run eagerly
        trace.undo()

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


def _cuda_graph(compiled: Compiled, inputs: list[Tensor]) -> Replay:
    compiled(list(inputs))  # it tunes its kernels on the first run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return [graph.replay], compiled(list(inputs))
