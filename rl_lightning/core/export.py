"""A trained policy as a plain `nn.Module`, and as an ONNX file."""

import importlib.util
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, fx, nn

from rl_lightning import quiet
from rl_lightning.core.playing import require_mask
from rl_lightning.envs.task import Task
from rl_lightning.files import write_whole
from rl_lightning.types import UsageError


class Policy(nn.Module):
    """From raw observations, one or a batch, to greedy actions in the env's units.

    A Box's observations keep their shape; any other space's come as `gymnasium.spaces.flatten`
    makes them. An agent that learnt under an action mask needs those too.
    """

    def __init__(self, network: nn.Module, task: Task, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.obs_dtype, self.env_name = network, dtype, task.name
        self.obs_size, self.mask_size = task.obs_size - task.mask_size, task.mask_size
        space = task.observation_space
        self.obs_shape = space.shape if isinstance(space, spaces.Box) else (self.obs_size,)

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        require_mask(self.env_name, self.mask_size > 0, mask is not None)
        lead = obs.shape[: obs.ndim - len(self.obs_shape)]
        if obs.shape[len(lead) :] != self.obs_shape:
            raise UsageError(
                f"observations must end with the axes {self.obs_shape}, not {tuple(obs.shape)}"
            )
        flat = obs.reshape(-1, self.obs_size).to(self.obs_dtype)
        if mask is not None:
            flat = torch.cat([flat, mask.reshape(-1, self.mask_size).to(self.obs_dtype)], -1)
        action = self.network(flat)
        return action.reshape(lead + action.shape[1:])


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
    return Policy(fx.GraphModule(used, graph), task, example.dtype).requires_grad_(False).eval()


def write_onnx(policy: Policy, path: str | Path) -> Path:
    """Its inputs are `obs` and any `mask`, and its output is `action`, for a batch of any size."""
    if (path := Path(path).expanduser()).suffix != ".onnx":
        raise UsageError(f"export writes ONNX, so the file's name must end in .onnx: {path}")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise UsageError('writing ONNX needs an extra: pip install "rl-lightning[onnx]"')
    inputs = {"obs": torch.zeros(2, *policy.obs_shape, dtype=policy.obs_dtype)}
    inputs |= {"mask": torch.ones(2, policy.mask_size).bool()} if policy.mask_size else {}
    shapes = {name: {0: "batch"} for name in inputs}
    with quiet.below(logging.ERROR, "torch.onnx"), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            policy, kwargs=inputs, output_names=["action"], dynamic_shapes=shapes, verbose=False
        )
    return write_whole(path, lambda file: file.write(program.model_proto.SerializeToString()))
