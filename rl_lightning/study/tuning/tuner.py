"""`tune`: search settings and reward weights, and confirm the winner on fresh seeds."""

import contextlib
import math
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from rl_lightning import files
from rl_lightning.study.executors import choose_executor
from rl_lightning.study.tuning.brief import Brief
from rl_lightning.study.tuning.ledger import FILE, Ledger
from rl_lightning.study.tuning.proposals import require_optuna
from rl_lightning.study.tuning.result import Tuning
from rl_lightning.study.tuning.search import Search, largest_round
from rl_lightning.study.tuning.stages import FEWEST_JOBS, Runner
from rl_lightning.types import EnvLike, UsageError


def tune(
    algorithm: Any,
    env: EnvLike,
    search: dict[str, Any] | None = None,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    log_dir: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
    media: bool = True,
    **settings: Any,
) -> Tuning:
    """Find the settings with the highest true return, and test them against the starting ones.

    Args:
        algorithm: A class, a built-in one's name, or file.py:Class.
        env: A Gymnasium id, file.py:make_env, or whatever else an algorithm takes.
        search: A tuple is a range and a list a choice, as in `{"lr": (1e-4, 1e-2), "n_step":
            [1, 3, 5], "weight.near": (0, 1)}`. By default, the algorithm's usual space.
        executor: Runs the populations, and is left open. Local processes by default.
        workers: How many local processes; by default, as many as there is work and cores for.
        scheduler: The address of a Dask scheduler, in place of local processes.
        log_dir: The search's own folder. Without one, nothing is written.
        resume: Keep the trials that have finished in `log_dir`, and go on.
        progress: Show the search's progress.
        media: Write the plots as PNGs. The report has them either way.
        settings: The starting settings, which are the algorithm's arguments, and these:
            `trials` (64) or `minutes`, `seeds` (3), `total_steps`, `objective` ("final"), `prune`,
            `audit`, `trial_episodes`, `confirm_seeds` (10), `final_episodes` (100),
            `population` (48), `seed`, `accelerator` ("auto") and `init_from`.
    """
    folder = Path(log_dir).expanduser() if log_dir else None
    if resume and not (folder and (folder / FILE).is_file()):
        raise UsageError(f"resume needs log_dir to be the folder of a search, with its {FILE}")
    brief = Brief(algorithm, env, search, **settings)
    with workers_for(brief, executor=executor, workers=workers, scheduler=scheduler) as pool:
        return carry_out(brief, pool, folder, resume, progress, media)


def workers_for(brief: Brief, **where: Any) -> contextlib.AbstractContextManager[Executor | None]:
    require_optuna()
    most = largest_round(brief)
    is_one_shape = brief.batched == brief.space.keys()
    jobs = math.ceil(most / max(1, brief.population // brief.seeds)) if is_one_shape else most
    return choose_executor(brief, max(jobs, FEWEST_JOBS), **where)


def carry_out(
    brief: Brief,
    executor: Executor | None,
    folder: Path | None,
    resume: bool,
    progress: bool,
    media: bool,
) -> Tuning:
    with files.only_writer(folder) if folder else contextlib.nullcontext():
        runner = Runner(brief, Ledger(brief, folder, resume), executor)
        tuning = Tuning(brief, Search(runner, progress).run(), folder)
        if folder:
            tuning.save(folder, media)
    return tuning
