"""Writing down the tensor operations of a call, below autograd and vmap."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from rl_lightning.engine.compiler import matmul, torch_private
from rl_lightning.types import tensors_in

aten = torch.ops.aten

LARGE = 2**16  # numbers; of such a tensor, only what an indexed write replaces is kept
BROADCAST = 64  # times; a value that is used so often is worked out once


class Slot:
    """Stands for a tensor."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"%{self.number}"


class Step(NamedTuple):
    op: Any
    arguments: Any  # (args, kwargs), with slots for tensors
    target: Callable[..., Any]  # what to compile in its place
    results: Slot | list[Slot | None] | None
    is_scalar: bool
    is_long: bool
    repeated: list[Slot]  # its arguments that are worked out in this call, and widely broadcast


class Write(NamedTuple):
    """Memory that outlasts the call and that the call changed, with what it held before."""

    tensor: Tensor
    where: tuple[Any, ...] | None
    before: Tensor

    def read(self) -> Tensor:
        return self.tensor.clone() if self.where is None else self.tensor[self.where]

    def undo(self) -> None:
        if self.where is None:
            self.tensor.copy_(self.before)
        else:
            self.tensor[self.where] = self.before


class Recorder(torch_private.DispatchMode):
    """A tensor that no recorded operation made becomes an input.

    That is how weights, optimizer state and buffers get in, without the traced code having to
    list them.
    """

    def __init__(
        self, args: Sequence[Tensor], device: torch.device, refuse: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.device, self.refuse = device, refuse
        self.steps: list[Step] = []
        self.slots: dict[Tensor, Slot] = {}  # tensors hash by identity
        self.count = 0
        self.inputs: dict[Tensor, Slot] = {}
        self.constants: set[Tensor] = set()  # the inputs that `torch.tensor(...)` made
        self.bases: dict[Tensor, Tensor] = {}  # for each input and each view of one, the input
        self.written: set[Tensor] = set()  # of the inputs
        self.kept: set[Tensor] = set()
        self.writes: list[Write] = []
        for tensor in args:
            self.slot(tensor)

    def slot(self, tensor: Tensor) -> Slot:
        if tensor not in self.slots:
            self.inputs[tensor], self.bases[tensor] = self._new_slot(tensor), tensor
        return self.slots[tensor]

    def _new_slot(self, tensor: Tensor) -> Slot:
        if tensor.device.type != self.device.type:
            self.refuse(
                "uses a tensor that is not on the GPU, which a CUDA graph would freeze (make it "
                "a buffer, or give it device=obs.device)"
            )
        self.slots[tensor] = slot = Slot(self.count)
        self.count += 1
        return slot

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags:
            self.refuse("reads a tensor's value in Python, by `.item()` or an `if`")
        elif _shape_depends_on_data(op, args):
            self.refuse("makes a tensor whose shape depends on data, as a boolean mask does")
        if op is aten._to_copy.default and isinstance(args[0], int | float):
            # vmap makes a CPU tensor of a Python number, which a CUDA graph needs on the GPU.
            op, kwargs = aten.scalar_tensor.default, kwargs | {"device": self.device}
        arguments = fx.node.map_aggregate((args, kwargs), self._argument)
        if op is aten.lift_fresh.default:  # `torch.tensor(...)`: a new tensor on each call
            self.constants.add(args[0])
            op = aten.clone.default
        written = torch_private.written_by(op, args, kwargs)
        for tensor in filter(self.bases.__contains__, written):
            self._keep(op, tensor, args)
        target = op if kwargs else matmul.spelled_out(op, args, torch_private.store) or op
        result = op(*args, **kwargs)
        if op.is_view and args[0] in self.bases:
            self.bases |= dict.fromkeys(tensors_in(result), self.bases[args[0]])
        results: Any = None
        is_scalar, is_long, repeated = False, False, []
        if isinstance(result, Tensor):
            is_long = result.is_cpu and result.numel() >= 1024
            if is_long and torch.Tag.pointwise in op.tags:
                few = (x for x in tensors_in(args) if BROADCAST * x.numel() <= result.numel())
                repeated = [self.slots[x] for x in few if x.ndim and self._is_worked_out(x)]
            results = self._new_slot(result)
            is_scalar = result.ndim == 0 and result.is_floating_point() and not written
        elif isinstance(result, tuple | list):
            results = [self._new_slot(x) if isinstance(x, Tensor) else None for x in result]
        self.steps.append(Step(op, arguments, target, results, is_scalar, is_long, repeated))
        return result

    def _is_worked_out(self, tensor: Tensor) -> bool:
        is_new = tensor not in self.bases or self.bases[tensor] in self.written
        return is_new and tensor.is_floating_point() and tensor.is_contiguous()

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            self.refuse("draws from a torch.Generator of its own")
        return self.slot(value) if isinstance(value, Tensor) else value

    def _keep(self, op: Any, tensor: Tensor, args: Sequence[Any]) -> None:
        """Copy what is about to be overwritten, and no more, as a replay buffer may be huge."""
        if torch.Tag.inplace_view in op.tags:
            if tensor in self.inputs:
                self.refuse("changes the shape of a tensor in place")
            return
        self.written.add(self.bases[tensor])
        if tensor in self.kept:
            return
        alias = tensor.detach()
        if op is aten.index_put_.default and tensor.numel() > LARGE:
            index = tuple(slice(None) if i is None else i.clone() for i in args[1])
            self.writes.append(Write(alias, index, alias[index]))
        else:
            self.kept.add(tensor)
            self.writes.append(Write(alias, None, alias.clone()))

    def text(self, outputs: Sequence[Tensor]) -> str:
        """The operations and their constants. Equal texts compute the same from the same memory."""
        returned = list(map(self.slot, outputs))
        inputs = [
            (slot, x.dtype, x.shape, x.stride(), x.tolist() if x in self.constants else None)
            for x, slot in self.inputs.items()
        ]
        steps = [(str(step.op), step.arguments) for step in self.steps]
        return repr((inputs, steps, returned))

    def graph(self, outputs: Sequence[Tensor]) -> fx.GraphModule:
        graph = fx.Graph()
        nodes = {
            slot: graph.placeholder(f"input_{i}") for i, slot in enumerate(self.inputs.values())
        }
        scalars = {step.results for step in self.steps if step.is_scalar}
        for step in self.steps:

            def node(value: Any, step: Step = step) -> Any:
                if not isinstance(value, Slot):
                    return value
                # Inductor would work out a scalar, such as Adam's step size, for every element.
                if step.is_long and value in scalars or value in step.repeated:
                    return graph.call_function(_stored, (nodes[value],))
                return nodes[value]

            made = graph.call_function(step.target, *fx.node.map_aggregate(step.arguments, node))
            if isinstance(step.results, Slot):
                nodes[step.results] = made
            for i, slot in enumerate(step.results if isinstance(step.results, list) else ()):
                if slot:
                    nodes[slot] = graph.call_function(operator.getitem, (made, i))
        graph.output(tuple(nodes[self.slots[tensor]] for tensor in outputs))
        return fx.GraphModule(nn.Module(), graph)


def _shape_depends_on_data(op: Any, args: Any) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags


def _stored(values: Tensor) -> Tensor:
    count = values.numel()
    flat = values.flatten().expand(max(2, count))  # a layout of one number means nothing
    return torch_private.store(flat, [1])[:count].view(values.shape)
