"""Torch's private API, apart from its compiler's. If a name goes, each use has a slower way."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from rl_lightning.types import tensors_in

RENAMED = (ImportError, AttributeError, KeyError, TypeError)
"""What a private name raises once it has moved, or takes other arguments."""

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode
else:  # with no such class nothing can be recorded, which the trial of the compiler finds out
    DispatchMode = getattr(
        sys.modules.get("torch.utils._python_dispatch"), "TorchDispatchMode", object
    )


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    try:
        torch._foreach_copy_(targets, sources)  # type: ignore[arg-type]
    except RENAMED:
        for target, source in zip(targets, sources):
            target.copy_(source)


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an operation changes."""
    schema = op._schema
    if not schema.is_mutable and "batch_norm" not in schema.name:
        return []
    given = dict(zip((parameter.name for parameter in schema.arguments), args)) | kwargs
    return tensors_in(
        [
            given.get(parameter.name)
            for parameter in schema.arguments
            # Batch normalisation's schema doesn't own up to moving its statistics.
            if parameter.is_write or parameter.name.startswith("running_")
        ]
    )


def store(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """Have compiled code write a tensor to memory, with strides in this order."""
    try:
        from torch._inductor.inductor_prims import force_stride_order
    except RENAMED:
        return tensor
    return force_stride_order(tensor, strides)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Make `torch.compiler.is_compiling()` true: optimizers then keep their step count a tensor."""
    before = torch.compiler.is_compiling
    torch.compiler.is_compiling = lambda: True  # what lies behind it differs between versions
    try:
        yield
    finally:
        torch.compiler.is_compiling = before


def mark_as_stepped(optimizer: torch.optim.Optimizer) -> None:
    """Under a scheduler the first step would do so, which a trace takes for a side effect."""
    vars(optimizer)["_opt_called"] = True


class BareStep(NamedTuple):
    backward: Callable[[Tensor], Sequence[Tensor | None]]  # from a loss to its gradients
    descend: Callable[[list[Tensor]], bool]  # False if it could do nothing


def bare_step(optimizer: torch.optim.Optimizer, parameters: tuple[Tensor, ...]) -> BareStep | None:
    """For a plain fused Adam, an eager step's kernels, without the checks around them.

    On small networks those are a fifth of an update. Good until the optimizer is next changed.
    """
    if type(optimizer) is not torch.optim.Adam or len(optimizer.param_groups) > 1:
        return None
    (group,), held = optimizer.param_groups, set(optimizer.param_groups[0]["params"])
    try:
        everywhere = sys.modules[torch.optim.Optimizer.__module__]
        hooks = [everywhere._global_optimizer_pre_hooks, everywhere._global_optimizer_post_hooks]
        hooks += [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
        is_plain = group["fused"] and not (group["amsgrad"] or group["decoupled_weight_decay"])
        if any(hooks) or not is_plain or not held.issuperset(parameters):
            return None
        states = [optimizer.state.get(parameter, {}) for parameter in parameters]
        means, squares, steps = (
            [s[key] for s in states] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        add, adam = torch._foreach_add_, torch._fused_adam_
        engine = torch.autograd.Variable._execution_engine
    except RENAMED:  # or it has no state yet
        return None
    weights = [parameter.detach() for parameter in parameters]
    options = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
    options["beta1"], options["beta2"] = group["betas"]
    ones = [torch.ones_like(steps[0])] * len(steps)

    def backward(loss: Tensor) -> Sequence[Tensor | None]:
        try:
            return engine.run_backward((loss,), (ones[0],), False, False, parameters, True, False)
        except RENAMED:
            return torch.autograd.grad(loss, parameters, allow_unused=True)

    def descend(found: list[Tensor]) -> bool:
        add(steps, ones)
        try:
            adam(weights, found, means, squares, [], steps, **options)
        except RENAMED:
            add(steps, ones, alpha=-1)
            return False
        return True

    return BareStep(backward, descend)
