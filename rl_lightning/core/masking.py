"""Having an agent's networks obey an action mask, so that its hooks need no word of one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rl_lightning.distributions import Categorical, MultiCategorical
from rl_lightning.envs import masks
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Policy
from rl_lightning.types import UsageError

FORBIDDEN = -1e9  # finite, so that 0 times it is 0
NETWORKS = ("q", "q_target", "actor")
TRIALS = 16


def masked(values: Tensor, obs: Tensor, actions: Actions) -> Tensor:
    """`values` are `[B, ..., options]`."""
    if not actions.mask_size:
        return values
    allowed = actions.allowed(obs)
    between = (1,) * (values.ndim - allowed.ndim)
    return torch.where(allowed.unflatten(-1, (*between, -1)), values, FORBIDDEN)


def apply_to_networks(agent: nn.Module, actions: Actions, obs_size: int) -> None:
    for network in (getattr(agent, name, None) for name in NETWORKS):
        if isinstance(network, nn.Module):
            network.forward = functools.partial(_obeying, network.forward, actions, obs_size)


def _obeying(
    forward: Callable[..., Any], actions: Actions, size: int, *args: Any, **kw: Any
) -> Any:
    """It leaves alone a call that isn't from observations to a number for each option."""
    result, obs = forward(*args, **kw), args[0] if args else None
    if not isinstance(obs, Tensor) or obs.shape[-1] != size:
        return result
    if isinstance(result, MultiCategorical):
        logits = torch.cat([part.logits for part in result.parts], -1)
        return MultiCategorical(masked(logits, obs, actions), actions.choices)
    if isinstance(result, Categorical):
        return Categorical(masked(result.logits, obs, actions))
    has_options = isinstance(result, Tensor) and result.shape[-1] == sum(actions.choices)
    return masked(result, obs, actions) if has_options else result


def require_obeyed(name: str, choose: Policy, actions: Actions, shape: tuple[int, int]) -> None:
    """`choose` is the greedy policy, with nothing to correct it. `shape` is seeds and obs_size."""
    obs, start = torch.zeros(shape[0], TRIALS, shape[1]), shape[1] - actions.mask_size
    for count in masks.choices(actions.space):
        obs[:, range(TRIALS), start + torch.arange(TRIALS) % count] = 1
        start += count
    action = choose(obs)
    if not torch.equal(action.long(), actions.made_legal(action, obs, at_random=False)):
        raise UsageError(
            f"{name}.act chooses actions that the env's mask forbids. Pass the values or logits "
            "that it and the loss use through `self.masked(values, obs)`, or set action_mask=False"
        )
