"""Replaying compiled code on memory that never moves.

Making tensors and launching kernels cost more than a small network's arithmetic. So the kernels'
calls are noted once and then repeated: as a CUDA graph on a GPU, and from a list on a CPU.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rl_lightning.engine import torch_private
from rl_lightning.engine.torch_private import Compiled
from rl_lightning.engine.tracing import Trace

Replay = Callable[[], Sequence[Tensor]]
"""Runs the code on the same input tensors again. The next replay may overwrite its outputs."""


def graphed(compiled: Compiled, trace: Trace) -> Callable[..., Sequence[Tensor]]:
    """A function of the traced call's arguments. The runs that it takes to make are undone."""
    capture = _on_cpu if trace.device.type == "cpu" else _on_gpu
    replay, slots, changed = capture(compiled, trace.inputs), trace.args, trace.changed_args
    replay()  # so that a failure comes now, while the function can still run eagerly
    trace.undo()

    def run(*args: Tensor) -> Sequence[Tensor]:
        if args:
            torch_private.copy_each(slots, args)
        outputs = tuple(map(Tensor.clone, replay()))
        for i in changed:
            args[i].copy_(slots[i])
        return outputs

    return run


def _on_gpu(compiled: Compiled, inputs: list[Tensor]) -> Replay:
    compiled(list(inputs))  # it tunes its kernels on the first run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = compiled(list(inputs))
    return _replay([graph.replay], outputs)


def _on_cpu(compiled: Compiled, inputs: list[Tensor]) -> Replay:
    noted = torch_private.kernel_calls(compiled, inputs)
    return _replay(*noted) if noted else lambda: compiled(list(inputs))


def _replay(calls: Sequence[Callable[[], object]], outputs: Sequence[Tensor]) -> Replay:
    def replay() -> Sequence[Tensor]:
        for call in calls:
            call()
        return outputs

    return replay
