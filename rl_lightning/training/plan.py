"""What "auto" chooses for a run, and whether the run fits in memory.

The choices follow from the settings alone, never from a timing, so a run can be repeated.
"""

import functools
import itertools
import logging
import math
from typing import TYPE_CHECKING, Literal, NamedTuple

import psutil
import torch

from rl_lightning.engine import why_not_compile
from rl_lightning.types import UsageError

if TYPE_CHECKING:
    from rl_lightning.core.base import Algorithm
    from rl_lightning.core.hooks import Hooks

log = logging.getLogger(__name__)

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]

GPU_ARITHMETIC = 8_000_000
COMPILE_SECONDS = 20  # with an empty cache
BATCH_FOR_TENSOR_ENVS = 12  # an eager tensor step costs about as much as this many real ones


class Plan(NamedTuple):
    compile: bool
    tensor_env: bool


def choose(agent: "Algorithm", device: torch.device, earlier: Plan | None = None) -> Plan:
    """A resumed run keeps its `earlier` plan, wherever its settings leave the choice open."""
    compile = agent.compile_mode
    if compile == "auto":
        compile = earlier.compile if earlier else repays_compiling(agent, device)
    if compile and (cause := why_not_compile(device)):
        if agent.compile_mode is True:
            raise UsageError(f"compile is true, but {cause}; with false or auto it runs eagerly")
        _say_once(f"Running eagerly, which is slower: {cause}.")
        compile = False
    tensor_env = earlier.tensor_env if earlier else agent.tensor_env
    if tensor_env == "auto":
        is_faster = compile or agent.seeds * agent.num_envs >= BATCH_FOR_TENSOR_ENVS
        tensor_env = is_faster and agent.task.physics is not None and not agent.env_workers
    return Plan(compile, tensor_env)


@functools.cache
def _say_once(message: str) -> None:
    log.warning(message)


def most_steps(agent: "Hooks") -> int:
    """The budget in env steps, if every episode ran to its time limit."""
    by_episodes = (agent.total_episodes or 0) * agent.task.time_limit
    return min(filter(None, [agent.total_steps, by_episodes, 2**53]))


def repays_compiling(agent: "Algorithm", device: torch.device) -> bool:
    """It saves eager calls' overhead, not arithmetic."""
    by_episodes = (agent.total_episodes or math.inf) * min(agent.task.time_limit, 1_000) * 0.75
    steps = min(agent.expected_steps or math.inf, agent.total_steps or math.inf, by_episodes)
    acts = steps / agent.num_envs
    if agent.eval_every:
        acts += steps / agent.eval_every * min(agent.task.time_limit, 500)
    updates = steps * agent.updates_per_step * len(agent.objectives())
    slowdown = (3 if agent.seeds > 1 else 1) * (3 if device.type == "cuda" else 1)
    return slowdown * (48e-6 * acts + 200e-6 * updates) > COMPILE_SECONDS


def arithmetic(agent: "Algorithm") -> int:
    """Roughly the multiplications in one forward pass of an update, for all seeds."""
    return sum(p.numel() for p in agent.parameters() if p.requires_grad) * agent.update_size


def threads(agent: "Algorithm") -> int:
    """Small products lose more in waking other threads than they gain from them."""
    return max(1, min(torch.get_num_threads(), arithmetic(agent) // 4_000_000))


def device(accelerator: Accelerator, agent: "Algorithm") -> Literal["cpu", "gpu"]:
    """A GPU pays a fixed cost for every kernel, which only large batches or populations repay."""
    require_device(accelerator)
    if accelerator == "auto":
        return "gpu" if arithmetic(agent) > GPU_ARITHMETIC and torch.cuda.is_available() else "cpu"
    return "cpu" if accelerator == "cpu" else "gpu"


def require_device(accelerator: Accelerator) -> None:
    if accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
        raise UsageError("PyTorch sees no CUDA GPU on this machine; use --accelerator cpu")


def require_room_for_networks(agent: "Hooks") -> None:
    """Judged from the settings, as building networks that don't fit would hang the machine."""
    sizes = [agent.obs_size, *agent.hidden_sizes]
    weights = sum(before * after for before, after in itertools.pairwise(sizes))
    copies = 8  # target, best, gradient and optimizer state, for a network or two
    what = f"networks with hidden_sizes {list(agent.hidden_sizes)} for {agent.seeds:,} seed(s)"
    _require_memory(4 * weights * copies * agent.seeds, what, torch.device("cpu"))


def require_room_somewhere(agent: "Hooks") -> None:
    """Before the device is known, and before the networks of thousands of seeds are built."""
    try:
        require_room_for_data(agent, torch.device("cpu"))
    except UsageError:
        if not torch.cuda.is_available():
            raise
        require_room_for_data(agent, torch.device("cuda"))


def require_room_for_data(agent: "Hooks", device: torch.device) -> None:
    transitions, settings = agent.memory_needed()
    size = 4 * (2 * agent.obs_size + agent.actions.size + 4) * transitions * agent.seeds
    _require_memory(size, f"{settings} for {agent.seeds:,} seed(s)", device)


def _require_memory(size: int, what: str, device: torch.device) -> None:
    """Refuse `size` bytes if they would take over half of memory: saving them makes a copy."""
    on_gpu = device.type == "cuda"
    total = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if size > total / 2:
        raise UsageError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is half of the "
            f"{'GPU' if on_gpu else 'machine'}'s {total / 2**30:,.1f} GiB"
        )
