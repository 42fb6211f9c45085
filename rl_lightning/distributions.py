"""Action distributions for a batch of observations.

Those of `torch.distributions` branch on tensors and sample in place, so they can be neither
batched over seeds nor compiled. Log-probabilities and entropies are of the whole action: `[B]`.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rl_lightning.functional import take

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    def sample(self) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, action: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...


class Categorical:
    """One choice among `logits.shape[-1]`."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits

    def sample(self) -> Tensor:
        gumbel = -(-torch.rand_like(self.logits).log()).log()
        return (self.logits + gumbel).argmax(-1)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return take(self.logits.log_softmax(-1), action)

    def entropy(self) -> Tensor:
        log_p = self.logits.log_softmax(-1)
        return -(log_p.exp() * log_p).sum(-1)

    def probabilities(self) -> Tensor:
        return self.logits.softmax(-1)


class MultiCategorical:
    """Several independent choices; actions are `[B, len(choices)]`."""

    def __init__(self, logits: Tensor, choices: Sequence[int]) -> None:
        self.parts = [Categorical(part) for part in logits.split(list(choices), -1)]

    def sample(self) -> Tensor:
        return torch.stack([part.sample() for part in self.parts], -1)

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([p.log_prob(a) for p, a in zip(self.parts, action.unbind(-1))]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def probabilities(self) -> Tensor:
        return torch.cat([part.probabilities() for part in self.parts], -1)


class Gaussian:
    """A normal distribution with a diagonal covariance. Samples carry gradients."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std.expand_as(mean)

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (0.5 + LOG_SQRT_2PI + self.log_std).sum(-1)

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """`tanh` of a sample, and its log-probability (Haarnoja et al. 2018, appendix C)."""
        u = self.sample()
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))  # log(1 - tanh(u)^2), kept finite
        return u.tanh(), self.log_prob(u) - log_slope.sum(-1)
