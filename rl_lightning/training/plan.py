"""What "auto" chooses for a run, and whether the run fits in memory.

The choices follow from the settings alone, never from a timing, so a run can be repeated.
"""

import functools
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import psutil
import torch

from rl_lightning.engine import why_not_compile
from rl_lightning.envs.habits import WHY_ONE
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]

LOG_EVERY = 500  # env steps, or eight blocks if that is more
EPOCH_WITHOUT_EVALUATION = 20  # logging intervals
SHORTEST_PLAN = 20_000
GPU_ARITHMETIC = 8_000_000
COMPILE_SECONDS = 20  # with an empty cache
CACHED_SHARE = 0.25  # of that, once it is in the cache
SEEDS_A_PASS = 4  # on a CPU, a population's passes over its tensors take longer past this
BATCH_FOR_TENSOR_ENVS = 12  # an eager tensor step costs about as much as this many real ones


class Plan(NamedTuple):
    compile: bool
    tensor_env: bool


class Memory(NamedTuple):
    """How many steps a seed holds at once, and the settings that make it so many."""

    stored: int = 0  # as they were played
    scaled: int = 0  # as hooks see them
    settings: str = ""
    frame_bytes: int = 0  # of a stored step's observations, if each frame is kept once


class Workload(NamedTuple):
    """How much a fit is to do. First the agent's settings of these names, then what follows."""

    task: Task
    seed: int
    seeds: int
    num_envs: int
    env_workers: int
    total_steps: int | None
    total_episodes: int | None
    eval_every: int
    eval_episodes: int
    lr_decay_steps: Literal["auto"] | int | None
    lr_final_factor: float
    check_finite: bool
    compile_mode: Literal["auto"] | bool
    tensor_env: Literal["auto"] | bool
    expected_steps: int | None  # when it is likely to stop, if short of its budget
    fits_alike: int  # how many of this shape are to run, this one included
    losses_per_step: float
    arithmetic: int  # roughly the multiplications in one forward pass of an update, for all seeds
    memory: Memory

    @property
    def most_steps(self) -> int:
        return most_steps(self.task, self.total_steps, self.total_episodes)

    def log_steps(self, block_steps: int) -> int:
        return max(LOG_EVERY, 8 * block_steps)

    def epoch_steps(self, block_steps: int) -> int:
        return self.eval_every or EPOCH_WITHOUT_EVALUATION * self.log_steps(block_steps)


def most_steps(task: Task, total_steps: int | None, total_episodes: int | None) -> int:
    """The budget in env steps, if every episode ran to its time limit."""
    return min(filter(None, [total_steps, (total_episodes or 0) * task.time_limit, 2**53]))


def planned(budget: int) -> int:
    """A shorter run is the start of one this long: it needs all the learning that it can get."""
    return max(budget, SHORTEST_PLAN)


def choose(work: Workload, device: torch.device, earlier: Plan | None = None) -> Plan:
    """A resumed run keeps its `earlier` plan, wherever its settings leave the choice open."""
    compile = work.compile_mode
    if compile == "auto":
        compile = earlier.compile if earlier else repays_compiling(work, device)
    if compile and (cause := why_not_compile(device)):
        if work.compile_mode is True:
            raise UsageError(f"compile is true, but {cause}; with false or auto it runs eagerly")
        _say_once(f"Running eagerly, which is slower: {cause}.")
        compile = False
    tensor_env = earlier.tensor_env if earlier else work.tensor_env
    if tensor_env == "auto":
        is_faster = compile or work.seeds * work.num_envs >= BATCH_FOR_TENSOR_ENVS
        is_faster |= work.task.own_physics is not None  # there is nothing quicker behind it
        tensor_env = is_faster and work.task.physics is not None and not work.env_workers
    return Plan(compile, tensor_env)


@functools.cache
def _say_once(message: str) -> None:
    log.warning(message)


def repays_compiling(work: Workload, device: torch.device) -> bool:
    """It saves eager calls' overhead and, up to the defaults' size, passes over their tensors."""
    by_episodes = (work.total_episodes or math.inf) * min(work.task.time_limit, 1_000) * 0.75
    steps = min(work.expected_steps or math.inf, work.total_steps or math.inf, by_episodes)
    acts = steps / work.num_envs
    if work.eval_every:
        acts += steps / work.eval_every * min(work.task.time_limit, 500)
    slowdown = (3 if work.seeds > 1 else 1) * (3 if device.type == "cuda" else 1)
    passes = min(0.35e-9 * work.arithmetic / work.seeds, 800e-6)
    a_loss = 200e-6 + passes * (max(1, work.seeds / SEEDS_A_PASS) if device.type == "cpu" else 1)
    an_act = 400e-6 if work.task.own_physics else 48e-6  # with the env's own eager operations
    saved = slowdown * (an_act * acts + a_loss * steps * work.losses_per_step)
    return work.fits_alike * saved > COMPILE_SECONDS * (1 + CACHED_SHARE * (work.fits_alike - 1))


def threads(work: Workload) -> int:
    """Small products lose more in waking other threads than they gain from them."""
    return max(1, min(torch.get_num_threads(), work.arithmetic // 4_000_000))


def device(accelerator: Accelerator, work: Workload) -> Literal["cpu", "gpu"]:
    """A GPU pays a fixed cost for every kernel, which only large batches or populations repay."""
    require_device(accelerator)
    if accelerator == "auto":
        return "gpu" if work.arithmetic > GPU_ARITHMETIC and torch.cuda.is_available() else "cpu"
    return "cpu" if accelerator == "cpu" else "gpu"


def require_device(accelerator: Accelerator) -> None:
    if accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
        raise UsageError("PyTorch sees no CUDA GPU on this machine; use --accelerator cpu")


def require_playable(task: Task, envs: int, workers: int, tensor_env: object) -> None:
    if tensor_env is True and task.source and (workers or not task.physics):
        raise UsageError(
            "tensor_env needs a TensorEnv or an unmodified classic control id, and no env_workers"
        )
    if workers > envs:
        raise UsageError(f"env_workers is {workers}, but there are {envs} envs")
    if workers and task.is_vector:
        raise UsageError("a vector env has workers of its own, so it takes no env_workers")
    why = task.habits.why_one
    if workers and why in ("instance", "ever", "asked"):
        raise UsageError(f"env_workers would copy {task.name}, but {WHY_ONE[why]}")
    if 0 < workers < envs and why in ("once", "shared"):
        raise UsageError(
            f"each copy of {task.name} needs a process of its own, as {WHY_ONE[why]}; set "
            f"env_workers to {envs}, or to 0"
        )


def require_room_for_networks(inputs: int, hidden_sizes: Sequence[int], seeds: int) -> None:
    """Judged from the settings, as building networks that don't fit would hang the machine."""
    weights = sum(before * after for before, after in itertools.pairwise([inputs, *hidden_sizes]))
    copies = 8  # target, best, gradient and optimizer state, for a network or two
    what = f"networks with hidden_sizes {list(hidden_sizes)} for {seeds:,} seed(s)"
    _require_memory(4 * weights * copies * seeds, what, torch.device("cpu"))


def require_room_for_data(
    task: Task, memory: Memory, seeds: int, device: torch.device | None = None
) -> None:
    """On the `device` or, before that is known, on any."""
    stored, scaled = (2 * n * task.obs_size + 32 for n in (task.obs_dtype.itemsize, 4))
    stored = memory.frame_bytes + 32 if memory.frame_bytes else stored
    size = (stored * memory.stored + scaled * memory.scaled) * seeds
    what = f"{memory.settings} for {seeds:,} seed(s)"
    try:
        _require_memory(size, what, device or torch.device("cpu"))
    except UsageError:
        if device or not torch.cuda.is_available():
            raise
        _require_memory(size, what, torch.device("cuda"))


def _require_memory(size: int, what: str, device: torch.device) -> None:
    """Refuse `size` bytes if they would take over half of memory: saving them makes a copy."""
    on_gpu = device.type == "cuda"
    total = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if size > total / 2:
        raise UsageError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is half of the "
            f"{'GPU' if on_gpu else 'machine'}'s {total / 2**30:,.1f} GiB"
        )
