"""Stopping at a NaN or an infinity in the losses, the weights or an evaluation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rl_lightning.types import NonFiniteError


class FiniteCheck:
    """Losses wait to be checked in bulk, as each look makes a GPU's host wait."""

    def __init__(self, first_seed: int, seeds: int, enabled: bool) -> None:
        self.first_seed, self.seeds, self.enabled = first_seed, seeds, enabled
        self.waiting: list[tuple[int, str, Sequence[Tensor]]] = []

    def add(self, steps: int, name: str, losses: Sequence[Tensor]) -> None:
        self.waiting.append((steps, name, losses))

    def check(self, steps: int, module: nn.Module) -> None:
        """The waiting losses, then the module's weights."""
        losses = [loss for *_, of_block in self.waiting for loss in of_block]
        if losses and not torch.stack(losses).isfinite().all():
            for then, name, of_block in self.waiting:
                self.require(torch.stack(list(of_block), -1), f"the {name}", then)
        self.waiting = []
        weights = [parameter.detach() for parameter in module.parameters()]
        if not torch.stack([x.sum() for x in weights]).isfinite().all():
            for x in weights:
                self.require(x, "a weight", steps)

    def require(self, values: Tensor, source: str, steps: int) -> None:
        """With several seeds, `values` has them along axis 0."""
        bad = ~values.isfinite().reshape(self.seeds, -1).all(1)
        if self.enabled and bad.any():
            seed = self.first_seed + int(bad.nonzero()[0])
            raise NonFiniteError(f"{source} is not finite at step {steps} of seed {seed}")
