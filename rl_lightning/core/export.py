"""A trained policy as a plain `nn.Module`."""

from typing import TYPE_CHECKING

import torch
from gymnasium import spaces
from torch import Tensor, fx, nn

if TYPE_CHECKING:
    from rl_lightning.core.agent import Agent


class Policy(nn.Module):
    """From raw observations, one or a batch, to greedy actions in the env's units.

    A Box's observations keep their shape; any other space's come as `gymnasium.spaces.flatten`
    makes them.
    """

    def __init__(self, network: nn.Module, obs_axes: int, obs_size: int) -> None:
        super().__init__()
        self.network, self.obs_axes, self.obs_size = network, obs_axes, obs_size

    def forward(self, obs: Tensor) -> Tensor:
        action = self.network(obs.reshape(-1, self.obs_size).float())
        return action.reshape(obs.shape[: obs.ndim - self.obs_axes] + action.shape[1:])


class _Greedy(nn.Module):
    def __init__(self, agent: "Agent") -> None:
        super().__init__()
        self.agent = agent

    def forward(self, obs: Tensor) -> Tensor:
        return self.agent.actions(self.agent.act(self.agent.obs_scaling(obs), explore=False))


def export(agent: "Agent") -> Policy:
    """Trace the greedy `act` of a CPU agent, keeping only the weights that it uses."""
    example = torch.zeros(2, agent.obs_size)
    program = torch.export.export(
        _Greedy(agent), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    traced = program.module(check_guards=False)
    graph = fx.Graph()
    graph.output(graph.graph_copy(traced.graph, {})[0])  # type: ignore[index]
    module = fx.GraphModule(traced, graph)
    graph.eliminate_dead_code()
    module = fx.GraphModule(module, graph)
    space = agent.task.observation_space
    obs_axes = len(space.shape) if isinstance(space, spaces.Box) else 1
    return Policy(module, obs_axes, agent.obs_size).requires_grad_(False).eval()
