"""Train and eval mode. A module is in train mode only for a loss that moves its weights."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl_lightning.engine.authors import is_ours

MODELESS = {nn.Linear, nn.ReLU, nn.Tanh, nn.SiLU, nn.LayerNorm, nn.Identity, nn.Unflatten}
MODELESS |= {nn.Sequential, nn.ModuleList, nn.Conv2d}


def sensitive(module: nn.Module, itself: bool) -> list[nn.Module]:
    """All its modules, if the mode may matter to one inside it, or to `itself`; else none."""
    modules = list(module.modules())
    kinds = map(type, modules if itself else modules[1:])
    return modules if any(map(_has_modes, kinds)) else []


def _has_modes(kind: type) -> bool:
    return issubclass(kind, nn.BatchNorm1d) or not (kind in MODELESS or is_ours(kind.__module__))


def unmoved(modules: Sequence[nn.Module], moved: Collection[Tensor]) -> list[nn.Module]:
    """Those that have weights, none of them `moved`, and all that is inside those."""
    moved = set(moved)
    outer = (m for m in modules if (own := list(m.parameters())) and moved.isdisjoint(own))
    return list(dict.fromkeys(inner for module in outer for inner in module.modules()))


def put(modules: Sequence[nn.Module], training: bool) -> None:
    """These very modules, and not their children."""
    for module in modules:
        if "training" in vars(module):  # twenty times quicker
            vars(module)["training"] = training
        else:
            module.training = training


class InEval:
    """Inside `with`, these modules are in eval mode and, unless asked for, gradients are off."""

    def __init__(self, modules: Sequence[nn.Module], gradients: bool = False) -> None:
        self.modules, self.gradients = modules, gradients

    def __enter__(self) -> None:
        self.switched = [module for module in self.modules if module.training]
        put(self.switched, False)
        self.had_gradients = torch.is_grad_enabled()
        torch.set_grad_enabled(self.gradients)

    def __exit__(self, *_: Any) -> None:
        put(self.switched, True)
        torch.set_grad_enabled(self.had_gradients)
