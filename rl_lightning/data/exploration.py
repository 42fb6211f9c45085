"""Exploration that lasts."""

import torch
from torch import Tensor, nn


class _Playing:
    """Inside `with playing(obs)`, the training envs are choosing their actions."""

    def __init__(self) -> None:
        self.obs: Tensor | None = None

    def __call__(self, obs: Tensor) -> "_Playing":
        self.obs = obs
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.obs = None


class Hold(nn.Module):
    """Has each training env keep a random draw for a while, and passes on any other as it is.

    Fresh noise at each step mostly cancels out, and so goes nowhere. Here a draw lasts `k` steps
    or more with chance `1 / k`, as in Dabney et al. (2021), up to `longest`. It ends sooner if a
    step changes nothing that the agent sees, as when it walks into a wall.
    """

    kept: Tensor
    left: Tensor
    seen: Tensor

    def __init__(
        self, longest: int, shape: tuple[int, ...], dtype: torch.dtype, obs_size: int = 0
    ) -> None:
        super().__init__()
        self.longest, self.playing = longest, _Playing()
        if longest > 1:
            self.register_buffer("kept", torch.zeros(shape, dtype=dtype))
            self.register_buffer("left", torch.zeros(shape[:1] + (1,) * len(shape[1:])))
        if longest > 1 and obs_size:
            self.register_buffer("seen", torch.zeros(shape[0], obs_size))

    def forward(self, fresh: Tensor) -> Tensor:
        """`fresh` is shaped like a batch of actions."""
        if self.longest == 1 or (obs := self.playing.obs) is None:
            return fresh
        self.left.mul_((obs != self.seen).any(-1).view_as(self.left))
        self.seen.copy_(obs)
        return self.draw(fresh)

    def draw(self, fresh: Tensor) -> Tensor:
        """The same without looking, which needs no `obs_size`."""
        if self.longest == 1:
            return fresh
        is_over = self.left < 1
        steps = torch.rand_like(self.left).reciprocal().clamp(max=self.longest)
        self.left.copy_(torch.where(is_over, steps, self.left) - 1)
        held = torch.where(is_over, fresh, self.kept)
        self.kept.copy_(held)
        return held
