"""Networks and heads, as ordinary `nn.Module`s for one agent."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from rl_lightning.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from rl_lightning.encoders import share_encoder
from rl_lightning.types import map_tensors

Network = Callable[[int, int], nn.Module]
"""Makes a network from its numbers of inputs and outputs."""

Norm = Callable[[int], nn.Module]
"""Makes a normalising layer from its width."""

Activation = Literal["relu", "tanh", "silu"]
Init = Literal["torch", "glorot", "orthogonal"]
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "tanh": nn.Tanh,
    "silu": nn.SiLU,
}


def mlp(
    inputs: int,
    outputs: int,
    hidden_sizes: Sequence[int],
    activation: Activation = "relu",
    layer_norm: bool = False,
    init: Init = "torch",
    output_gain: float = 1.0,
    norm: Norm | None = None,
) -> nn.Sequential:
    """A multilayer perceptron. `output_gain` scales the last layer under orthogonal `init`.

    A `norm` goes before each linear layer.
    """
    sizes = [inputs, *hidden_sizes]
    layers: list[nn.Module] = [norm(inputs)] if norm else []
    for before, after in itertools.pairwise(sizes):
        layers.append(_linear(before, after, init, gain=2**0.5))
        if layer_norm:
            layers.append(nn.LayerNorm(after))
        layers.append(ACTIVATIONS[activation]())
        layers += [norm(after)] if norm else []
    return nn.Sequential(*layers, _linear(sizes[-1], outputs, init, output_gain))


def _linear(inputs: int, outputs: int, init: Init, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if init == "glorot":
        nn.init.xavier_uniform_(layer.weight)
    elif init == "orthogonal":
        nn.init.orthogonal_(layer.weight, gain)
    if init != "torch":
        nn.init.zeros_(layer.bias)
    return layer


def followed_by(network: nn.Module, head: nn.Module) -> nn.Sequential:
    """A plain stack of layers stays one, so that `[0]` is still its first layer."""
    is_plain = type(network) is nn.Sequential and "forward" not in vars(network)
    return nn.Sequential(*(cast(nn.Sequential, network) if is_plain else [network]), head)


def target_copy[M: nn.Module](network: M) -> M:
    """A copy that gradients never move, in eval mode."""
    return copy.deepcopy(network).requires_grad_(False).eval()


def on_batches[M: nn.Module](network: M, unseen: int = 0) -> M:
    """The same network, which takes any leading axes and yet only ever sees `[B, inputs]`.

    It is given that many `unseen` numbers more, which it never sees.
    """
    network.forward = functools.partial(_on_batch, network.forward, unseen)
    return network


def _on_batch(forward: Callable[..., Any], unseen: int, x: Any, *args: Any, **kwargs: Any) -> Any:
    x = x[..., :-unseen] if unseen else x
    if not isinstance(x, Tensor) or x.ndim <= 2 or args or kwargs:
        return forward(x, *args, **kwargs)
    return map_tensors(lambda y: y.unflatten(0, x.shape[:-1]), forward(x.flatten(0, -2)))


@torch.no_grad()
def polyak(target: nn.Module, online: nn.Module, tau: float | Tensor) -> None:
    """Move `target` the fraction `tau` of the way to `online`; 1 copies it."""
    is_copy = not isinstance(tau, Tensor) and tau == 1
    for old, new in zip(target.parameters(), online.parameters(), strict=True):
        old.copy_(new if is_copy else old.lerp(new, tau))
    for statistic, latest in zip(target.buffers(), online.buffers(), strict=True):
        statistic.copy_(latest)


class Dueling(nn.Module):
    """`Q = V + A - mean(A)` (Wang et al. 2016, eq. 9), from a network with `1 + A` outputs."""

    def forward(self, outputs: Tensor) -> Tensor:
        value, advantage = outputs[..., :1], outputs[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class CategoricalPolicy(nn.Module):
    """Reads a network's outputs as the logits of one choice or, given `choices`, of several."""

    def __init__(self, network: nn.Module, choices: Sequence[int] | None = None) -> None:
        super().__init__()
        self.network, self.choices = network, choices

    def forward(self, obs: Tensor) -> Distribution:
        logits = self.network(obs)
        return MultiCategorical(logits, self.choices) if self.choices else Categorical(logits)


class GaussianPolicy(nn.Module):
    """Reads a network's outputs as means. The spread is learnt, and the same in every state."""

    def __init__(self, network: nn.Module, size: int, std: float = 1.0) -> None:
        super().__init__()
        self.network = network
        self.log_std = nn.Parameter(torch.full((size,), math.log(std)))

    def forward(self, obs: Tensor) -> Distribution:
        return Gaussian(self.network(obs), self.log_std)


class RunningScale(nn.Module):
    """The recent mean and deviation of some values, and a map from standard units to theirs."""

    mean: Tensor
    variance: Tensor
    weight: Tensor

    def __init__(self, rate: float = 0.02) -> None:
        super().__init__()
        self.rate = rate
        for name, start in (("mean", 0.0), ("variance", 1.0), ("weight", 0.0)):
            self.register_buffer(name, torch.tensor(start))

    @property
    def deviation(self) -> Tensor:
        return self.variance.clamp(min=1e-4).sqrt()

    def forward(self, standard: Tensor) -> Tensor:
        return self.mean + self.deviation * standard

    def update(self, values: Tensor) -> None:
        self.weight.add_(self.rate * (1 - self.weight))
        share = self.rate / self.weight  # 1 at first, so the starting values leave no trace
        shift = values.mean() - self.mean
        pooled = values.var(correction=0) + (1 - share) * shift.square()
        self.variance.add_(share * (pooled - self.variance))
        self.mean.add_(share * shift)


class BatchRenorm(nn.BatchNorm1d):
    """Batch normalisation that, after `warm_up` batches, gives in training what it would in eval
    mode, while gradients still flow through the batch's statistics (Ioffe 2017)."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, width: int, rate: float = 0.01, warm_up: int = 100_000) -> None:
        super().__init__(width, eps=1e-3)
        self.rate, self.warm_up = rate, warm_up

    def forward(self, values: Tensor) -> Tensor:
        usual = (self.running_var + self.eps).sqrt()
        if not self.training:
            return (values - self.running_mean) * (self.weight / usual) + self.bias
        rows = values.flatten(0, -2)
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        deviation = (variance + self.eps).sqrt()
        with torch.no_grad():
            is_warm = self.num_batches_tracked >= self.warm_up
            stretch = torch.where(is_warm, (deviation / usual).clamp(1 / 3, 3), 1)
            shift = torch.where(is_warm, ((mean - self.running_mean) / usual).clamp(-5, 5), 0)
            self.running_mean.add_(self.rate * (mean - self.running_mean))
            self.running_var.add_(self.rate * (variance - self.running_var))
            self.num_batches_tracked.add_(1)
        gain = self.weight * stretch / deviation
        return (values - mean) * gain + (self.weight * shift + self.bias)


class TwinCritics(nn.Module):
    """Two independent estimates of `Q(s, a)`, stacked as `[2, B]`."""

    def __init__(self, network: Network, obs_size: int, action_size: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList(network(obs_size + action_size, 1) for _ in range(2))
        share_encoder(*self.twins)

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([obs, action], -1)
        return torch.stack([q(inputs).squeeze(-1) for q in self.twins])
