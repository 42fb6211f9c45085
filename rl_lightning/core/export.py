"""A trained policy as a plain `nn.Module`."""

from collections.abc import Callable

import torch
from gymnasium import spaces
from torch import Tensor, fx, nn

from rl_lightning.envs.task import Task


class Policy(nn.Module):
    """From raw observations, one or a batch, to greedy actions in the env's units.

    A Box's observations keep their shape; any other space's come as `gymnasium.spaces.flatten`
    makes them.
    """

    def __init__(self, network: nn.Module, obs_axes: int, example: Tensor) -> None:
        super().__init__()
        self.network, self.obs_axes = network, obs_axes
        self.obs_size, self.obs_dtype = example.shape[1], example.dtype

    def forward(self, obs: Tensor) -> Tensor:
        action = self.network(obs.reshape(-1, self.obs_size).to(self.obs_dtype))
        return action.reshape(obs.shape[: obs.ndim - self.obs_axes] + action.shape[1:])


class _Greedy(nn.Module):
    def __init__(self, agent: nn.Module, greedy: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.agent, self.greedy = agent, greedy

    def forward(self, obs: Tensor) -> Tensor:
        return self.greedy(obs)


def export(module: nn.Module, greedy: Callable[[Tensor], Tensor], task: Task) -> Policy:
    """Trace a CPU module's policy for raw observations `[B, D]`, keeping the weights it uses."""
    example = torch.zeros(2, task.obs_size, dtype=torch.promote_types(task.obs_dtype, torch.float))
    program = torch.export.export(
        _Greedy(module, greedy), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    traced = program.module(check_guards=False)
    graph = fx.Graph()
    graph.output(graph.graph_copy(traced.graph, {})[0])  # type: ignore[index]
    used = fx.GraphModule(traced, graph)
    graph.eliminate_dead_code()
    space = task.observation_space
    obs_axes = len(space.shape) if isinstance(space, spaces.Box) else 1
    return Policy(fx.GraphModule(used, graph), obs_axes, example).requires_grad_(False).eval()
