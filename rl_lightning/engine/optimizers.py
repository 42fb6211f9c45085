"""Stepping ordinary torch optimizers for a population, and inside a trace."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, optim
from torch.overrides import TorchFunctionMode

from rl_lightning.engine.compiler import torch_private
from rl_lightning.engine.compiler.accelerate import Engine
from rl_lightning.types import UsageError

ELEMENTWISE = {
    *(optim.Adadelta, optim.Adagrad, optim.Adam, optim.Adamax, optim.AdamW, optim.ASGD),
    *(optim.NAdam, optim.RAdam, optim.RMSprop, optim.Rprop, optim.SGD),
}
TRACEABLE = {"foreach": False, "fused": False, "capturable": True}
# When capturable, Adam divides by the learning rate, and a rate of 0 makes its weights NaN.
TRACEABLE_ADAM = TRACEABLE | {"capturable": False}
UNWATCHED = {"lr": None, "initial_lr": None}  # they reach a trace through a tensor


def _clipped(gradients: list[Tensor], limit: float, member_axes: int) -> list[Tensor]:
    """Each member's gradients, scaled so that their joint norm is at most `limit`."""
    norms = []
    for gradient in gradients:
        own_axes = list(range(member_axes, gradient.ndim))
        norms.append(torch.linalg.vector_norm(gradient, dim=own_axes) if own_axes else gradient)
    scale = (limit / (torch.stack(norms).norm(dim=0) + 1e-6)).clamp(max=1)
    return [g * scale.view(scale.shape + (1,) * (g.ndim - member_axes)) for g in gradients]


class _TensorFactors(TorchFunctionMode):
    """Optimizers pass the learning rate where torch reads it out as a Python number."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        keyword = {"add_": "alpha", "addcdiv_": "value", "addcmul_": "value"}.get(func.__name__)
        if keyword and isinstance(kwargs.get(keyword), Tensor):
            args = (args[0], args[1] * kwargs.pop(keyword), *args[2:])
        return func(*args, **kwargs)


class Optimizers:
    def __init__(
        self,
        optimizers: Sequence[optim.Optimizer],
        engine: Engine,
        seeds: int,
        max_grad_norm: Callable[[], float | None],
        tell: Callable[[str, Any], None] | None = None,
    ) -> None:
        """`tell`, if given, calls the Lightning hook of that name, with its argument or None."""
        for optimizer in optimizers:
            elementwise = getattr(optimizer, "elementwise", type(optimizer) in ELEMENTWISE)
            if seeds > 1 and not elementwise:
                raise UsageError(
                    f"{type(optimizer).__name__} might mix the weights of different seeds. If it "
                    "treats each number alone, as Adam does, set `elementwise = True` on its "
                    "class; otherwise run with seeds=1"
                )
            torch_private.mark_as_stepped(optimizer)
        self.optimizers, self.engine = optimizers, engine
        self.max_grad_norm, self.tell = max_grad_norm, tell
        # A trace reads each learning rate from a tensor, so that a schedule needs no new trace.
        self.rates: list[Tensor] = []
        self.options: list[dict[str, Any]] = []  # the rest of each group
        self.bare_steps: dict[int, torch_private.BareStep | None] = {}
        self.shares: list[Tensor] = []  # each member's part of a step, `[groups, S]` an optimizer
        self.share_of: dict[Tensor, tuple[Tensor, int]] = {}  # the table and row for a parameter
        self.watched = [self.options, *optimizers]  # the Python state that `minimise` reads

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def refresh(self) -> None:
        """Before each block: take in what schedulers and callbacks have done to the optimizers."""
        self.bare_steps.clear()
        self.share_of = {
            parameter: (shares, row if row < len(shares) else 0)  # or a callback has added it
            for optimizer, shares in zip(self.optimizers, self.shares)
            for row, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
        }
        if not self.engine.compile:
            return
        groups = self.groups
        self.engine.ignored = [optimizer.param_groups for optimizer in self.optimizers]
        if len(groups) != len(self.rates):
            self.rates = [torch.zeros((), device=self.engine.device) for _ in groups]
            self.options[:] = [{} for _ in groups]
        for group, rate, options in zip(groups, self.rates, self.options):
            rate.fill_(group["lr"])
            options.update(group | UNWATCHED)
        if self.engine.device.type != "cpu":
            for optimizer in self.optimizers:
                for state in optimizer.state.values():
                    tensors = {k: v for k, v in state.items() if isinstance(v, Tensor)}
                    state.update({k: v.to(self.engine.device) for k, v in tensors.items()})

    def minimise(self, losses: Tensor, parameters: tuple[Tensor, ...]) -> None:
        """One step down each member's loss (`[S]`; a scalar for one), moving `parameters`."""
        # No member's loss depends on another's weights, so the sum's gradient is each one's own.
        loss = losses.sum() if losses.ndim else losses
        if self.tell:
            self.tell("on_before_backward", loss)
        elif not (self.engine.compile or self.optimizers[1:] or id(parameters) in self.bare_steps):
            self.bare_steps[id(parameters)] = torch_private.bare_step(
                self.optimizers[0], parameters
            )
        bare = self.bare_steps.get(id(parameters))
        found = (
            bare.backward(loss)
            if bare
            else torch.autograd.grad(loss, parameters, allow_unused=True)
        )
        moved, gradients = [], []
        for p, g in zip(parameters, found):
            if g is not None:
                moved.append(p)
                # Fused optimizers take a gradient to be laid out like its parameter.
                gradients.append(g if g.stride() == p.stride() else torch.empty_like(p).copy_(g))
        if self.tell:
            moved, gradients = self._shown(self.tell, moved, gradients)
        if (limit := self.max_grad_norm()) is not None and gradients:
            gradients = _clipped(gradients, limit, losses.ndim)
        before = {p: p.detach().clone() for p in moved if p in self.share_of} if self.shares else {}
        if not (bare and len(moved) == len(parameters) and bare.descend(gradients)):
            self._step(moved, gradients)
        for parameter, old in before.items():
            shares, row = self.share_of[parameter]
            share = shares[row].view(-1, *[1] * (old.ndim - 1))
            parameter.detach().copy_(old.lerp(parameter.detach(), share))

    def _step(self, moved: list[Tensor], gradients: list[Tensor]) -> None:
        for parameter, gradient in zip(moved, gradients):
            parameter.grad = gradient
        with self._traceable() if self.engine.tracing else contextlib.nullcontext():
            for optimizer in self.optimizers:
                optimizer.step()  # it passes over parameters that have no gradient
                if self.tell:
                    self.tell("on_before_zero_grad", optimizer)
        for parameter in moved:
            parameter.grad = None

    def _shown(
        self, tell: Callable[[str, Any], None], moved: list[Tensor], gradients: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What is left of these after Lightning's hooks have had them as `.grad`."""
        for parameter, gradient in zip(moved, gradients):
            parameter.grad = gradient
        tell("on_after_backward", None)
        for optimizer in self.optimizers:
            tell("on_before_optimizer_step", optimizer)
        kept = {p: p.grad for p in moved if p.grad is not None}
        return list(kept), list(kept.values())

    @contextlib.contextmanager
    def _traceable(self) -> Iterator[None]:
        originals = []
        is_adam = [isinstance(o, optim.Adam) for o in self.optimizers for _ in o.param_groups]
        for group, rate, adam in zip(self.groups, self.rates, is_adam):
            changes = (TRACEABLE_ADAM if adam else TRACEABLE) | {"lr": rate}
            originals.append({key: group[key] for key in changes if key in group})
            group.update({key: changes[key] for key in originals[-1]})
        try:
            with torch_private.compiling(), _TensorFactors():
                yield
        finally:
            for group, original, options in zip(self.groups, originals, self.options):
                group.update(original)
                options.update(group | UNWATCHED)  # which shows a step that counts in its group
