"""Saving optimizers, with what callbacks have done to them: layers frozen, and groups added."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from rl_lightning.engine.modes import put
from rl_lightning.types import UsageError


class OptimizerState:
    def __init__(self, module: nn.Module, optimizers: Sequence[Optimizer]) -> None:
        self.module, self.optimizers = module, optimizers
        self.at_first = {name: p.requires_grad for name, p in module.named_parameters()}

    def state_dict(self) -> dict[str, Any]:
        named = dict(self.module.named_parameters())
        names = {parameter: name for name, parameter in named.items()}
        groups = [[g["params"] for g in o.param_groups] for o in self.optimizers]
        is_named = all(p in names for own in groups for group in own for p in group)
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "groups": [[[names[p] for p in g] for g in own] for own in groups]
            if is_named
            else None,
            "in_eval": [name for name, m in self.module.named_modules() if not m.training],
            "requires_grad": {
                name: p.requires_grad
                for name, p in named.items()
                if p.requires_grad != self.at_first.get(name)
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> set[Tensor]:
        """Returns the parameters that the optimizers held just now, but not when saved."""
        named, before = dict(self.module.named_parameters()), self._held()
        if "" not in state["in_eval"]:  # after a fit, all are
            put([m for name, m in self.module.named_modules() if name in state["in_eval"]], False)
        for name, flag in state["requires_grad"].items():
            named[name].requires_grad_(flag)
        for optimizer, groups in zip(self.optimizers, state["groups"] or ()):
            optimizer.param_groups[:] = [{"params": [named[n] for n in names]} for names in groups]
        try:
            for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)
        except ValueError as error:
            raise UsageError(f"the saved optimizers don't fit these: {error}") from None
        return before - self._held()

    def _held(self) -> set[Tensor]:
        return {p for o in self.optimizers for group in o.param_groups for p in group["params"]}
