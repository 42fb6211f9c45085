"""The network-free maths of reinforcement learning. Time, where there is any, is axis 0."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

Schedule = Callable[[int], float]
"""A value for each count of environment steps."""


def td_target(
    reward: Tensor, discount: Tensor | float, terminated: Tensor, next_value: Tensor
) -> Tensor:
    """`r + discount * V(s')`. Only termination cuts the bootstrap; a time limit does not."""
    return torch.where(terminated, reward, reward + discount * next_value)


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]` row by row: `[..., A]` and `[...]` give `[...]`."""
    return values.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def backward_sum(terms: Tensor, carry: Tensor) -> Tensor:
    """Solve `x[t] = terms[t] + carry[t] * x[t + 1]`, with `x = 0` past the end.

    Each pass doubles how far ahead `x[t]` has summed, so `T` steps take log2(T) passes.
    """
    reach = 1
    while reach < len(terms):
        terms = torch.cat([terms[:-reach] + carry[:-reach] * terms[reach:], terms[-reach:]])
        carry = torch.cat([carry[:-reach] * carry[reach:], carry[-reach:]])
        reach *= 2
    return terms


def discounted_returns(reward: Tensor, done: Tensor, gamma: float) -> Tensor:
    """`G[t] = r[t] + gamma * G[t + 1]` within each episode. Shapes `[T, ...]`."""
    return backward_sum(reward, gamma * ~done)


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016, eq. 16). Shapes `[T, ...]`."""
    td_error = td_target(reward, gamma, terminated, next_value) - value
    return backward_sum(td_error, gamma * lam * ~(terminated | truncated))


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """`G[t] = r + gamma * ((1 - lam) * V(s') + lam * G[t + 1])`. Shapes `[T, ...]`.

    Where no `G[t + 1]` follows, at a time limit or the last step, `V(s')` stands for it.
    """
    goes_on = ~(terminated | truncated)
    carry = gamma * lam * torch.cat([goes_on[:-1], torch.zeros_like(goes_on[:1])])
    return backward_sum(
        td_target(reward, gamma, terminated, next_value) - carry * next_value, carry
    )


def n_step(reward: Tensor, discount: Tensor, last: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Join runs of `n` steps `[n, ...]` into one each (Sutton and Barto, eq. 7.1).

    A run stops short at a step that is marked `last`. Returns its discounted reward, the discount
    of what follows it, and the index of its final step.
    """
    total, factor, going = reward[0], discount[0], ~last[0]
    final = torch.zeros_like(going, dtype=torch.long)
    for k in range(1, len(reward)):
        total = torch.where(going, total + factor * reward[k], total)
        factor = torch.where(going, factor * discount[k], factor)
        final, going = final + going, going & ~last[k]
    return total, factor, final


def standardize(values: Tensor, valid: Tensor) -> Tensor:
    """Zero mean and unit sample deviation along axis 0, over the `valid` entries alone."""
    count = valid.sum(0)
    centred = (values - (values * valid).sum(0) / count) * valid
    deviation = (centred.square().sum(0) / (count - 1).clamp(min=1)).sqrt()
    return centred / (deviation + 1e-9)


def huber(error: Tensor) -> Tensor:
    """Quadratic within 1 of zero and linear beyond, elementwise."""
    clipped = error.detach().clamp(-1, 1)
    return clipped * (error - 0.5 * clipped)


def quantile_huber(quantiles: Tensor, targets: Tensor) -> Tensor:
    """The quantile regression loss (Dabney et al. 2018, eq. 10): `[B, N]`, `[B, M]` to `[B]`."""
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    error = targets.unsqueeze(-2) - quantiles.unsqueeze(-1)  # [B, N, M]
    asymmetry = torch.where(error < 0, 1 - levels.unsqueeze(-1), levels.unsqueeze(-1))
    return (asymmetry * huber(error)).mean(-1).sum(-1)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective (Schulman et al. 2017, eq. 7), elementwise."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def linear_schedule(start: float, end: float, steps: int, delay: int = 0) -> Schedule:
    """Hold `start` for `delay` steps, move evenly to `end` over `steps`, and stay there."""
    return partial(_linear, start, end, steps, delay)  # unlike a lambda, it can be pickled


def _linear(start: float, end: float, steps: int, delay: int, step: int) -> float:
    return start + (end - start) * min(max(step - delay, 0) / steps, 1)


def exponential_schedule(start: float, end: float, rate: float, delay: int = 0) -> Schedule:
    """Hold `start` for `delay` steps, then multiply by `rate` each step, down to `end`."""
    return partial(_exponential, start, end, rate, delay)


def _exponential(start: float, end: float, rate: float, delay: int, step: int) -> float:
    return max(end, start * rate ** max(step - delay, 0))
