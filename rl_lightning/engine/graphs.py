"""CUDA graphs: a function's kernels, launched as one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Program = Callable[..., Sequence[Tensor]]


def graphed(program: Program, args: Sequence[Tensor], undo: Callable[[], None]) -> Program:
    """Capture `program`. It runs once first, to tune its kernels, and `undo` takes that back."""
    slots = [arg.clone() for arg in args]
    program(*slots)
    undo()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = program(*slots)

    def replay(*given: Tensor) -> Sequence[Tensor]:
        for slot, arg in zip(slots, given):
            slot.copy_(arg)
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them

    return replay
