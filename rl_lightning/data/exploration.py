"""Exploration that lasts."""

import torch
from torch import Tensor, nn


class _Switch:
    def __init__(self) -> None:
        self.is_on = False

    def __enter__(self) -> None:
        self.is_on = True

    def __exit__(self, *_: object) -> None:
        self.is_on = False


class Hold(nn.Module):
    """Has each training env keep a random draw for a while, and passes on any other as it is.

    Fresh noise at each step mostly cancels out, and so goes nowhere. Here a draw lasts `k` steps
    or more with chance `1 / k`, as in Dabney et al. (2021), up to `longest`. How long doesn't
    depend on the draw, so each step's noise keeps its distribution.
    """

    kept: Tensor
    left: Tensor

    def __init__(self, longest: int, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.longest, self.playing = longest, _Switch()
        if longest > 1:
            self.register_buffer("kept", torch.zeros(shape, dtype=dtype))
            self.register_buffer("left", torch.zeros(shape[:1] + (1,) * len(shape[1:])))

    def forward(self, fresh: Tensor) -> Tensor:
        """`fresh` is shaped like a batch of actions."""
        return self.draw(fresh) if self.playing.is_on else fresh

    def draw(self, fresh: Tensor) -> Tensor:
        if self.longest == 1:
            return fresh
        is_over = self.left < 1
        steps = torch.rand_like(self.left).reciprocal().clamp(max=self.longest)
        self.left.copy_(torch.where(is_over, steps, self.left) - 1)
        held = torch.where(is_over, fresh, self.kept)
        self.kept.copy_(held)
        return held
