"""`compare`: train every arm, and say which learns faster."""

import contextlib
import logging
import shlex
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from rl_lightning import files
from rl_lightning.core.settings import Count, checking
from rl_lightning.envs.habits import WHY_ONE
from rl_lightning.media.plots import save_png
from rl_lightning.study.comparison import exports, pictures, report, store
from rl_lightning.study.comparison.arms import Arm, Design, Rewards
from rl_lightning.study.comparison.results import Study
from rl_lightning.study.comparison.trial import Failure, Outcome, run_arm
from rl_lightning.study.executors import LocalProcesses, dask_cluster
from rl_lightning.training import plan
from rl_lightning.types import EnvLike, UsageError

log = logging.getLogger(__name__)


def compare(
    env: EnvLike,
    rewards: Rewards,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    log_dir: str | Path | None = None,
    resume: bool = False,
    media: bool = True,
    **settings: Any,
) -> Study:
    """Train a population on each reward, and score them all on the true one.

    Args:
        env: A Gymnasium id, file.py:make_env, or a function that returns an env.
        rewards: Each as text, as a `Reward` or as a function of transitions. A mapping gives
            them names, and so does text such as "shaped=env + 0.05*swing_up".
        executor: Runs the arms, and is left open. Local processes by default.
        workers: How many local processes; one for each core by default.
        scheduler: The address of a Dask scheduler, in place of local processes.
        log_dir: The study's own folder. Without one, nothing is written.
        resume: Keep the arms that have finished in `log_dir`, and train the others.
        media: Write PNG plots and the GIF. The report has its plots either way.
        settings: The algorithm's arguments, the same for every arm, and these:
            `algorithm` (DQN), `seeds` (8), `total_steps` (30,000), `eval_every` (a 25th of that),
            `grid` (`{"gamma": [0.95, 0.99], "weight.near": [0, 1]}`, crossed with the rewards),
            `threshold` (the env's), `final_episodes` (100) and `accelerator` ("auto").
    """
    if resume and log_dir is None:
        raise UsageError("resume needs log_dir, the folder of the study to continue")
    design, folder = (
        Design(env, rewards, **settings),
        Path(log_dir).expanduser() if log_dir else None,
    )
    with choose_executor(design, executor=executor, workers=workers, scheduler=scheduler) as pool:
        study = train(design, pool, folder, resume)
    if folder:
        write(study, folder, media)
    return study


@checking
def choose_executor(
    design: Design,
    *,
    executor: Executor | None = None,
    scheduler: str | None = None,
    workers: Count | None = None,
) -> contextlib.AbstractContextManager[Executor | None]:
    """Local processes, unless there is another choice. None stands for this process."""
    if sum(choice is not None for choice in (executor, scheduler, workers)) > 1:
        raise UsageError("workers, scheduler and executor each say where arms run; give only one")
    if design.stays_here:
        if executor is not None or scheduler is not None or (workers or 1) > 1:
            why = WHY_ONE[design.task.habits.why_one]
            raise UsageError(f"arms can't be sent to workers with {design.task.name}, as {why}")
        return contextlib.nullcontext(None)
    if executor is not None:
        return contextlib.nullcontext(executor)
    if scheduler is not None:
        return dask_cluster(str(scheduler))
    plan.require_device(design.accelerator)
    return LocalProcesses(min(workers or torch.get_num_threads(), len(design.arms)))


def train(
    design: Design,
    executor: Executor | None,
    folder: Path | None,
    resume: bool = False,
    tell: Callable[[str], None] = log.info,
) -> Study:
    """Train the arms that `folder` lacks, and keep each there as it arrives."""
    if folder and resume and not folder.is_dir():
        raise UsageError(f"there is no study folder {folder}")
    with files.only_writer(folder) if folder else contextlib.nullcontext():
        return _train(design, executor, folder, resume, tell)


def _train(
    design: Design,
    executor: Executor | None,
    folder: Path | None,
    resume: bool,
    tell: Callable[[str], None],
) -> Study:
    outcomes: dict[int, Outcome | Failure] = {}
    if folder and resume:
        outcomes |= store.resume(folder, design)
    elif folder:
        store.begin(folder, design)
    waiting = [arm for arm in design.arms if arm.number not in outcomes]
    tell(
        f"Training {len(waiting)} of {len(design.arms)} arms, each with {design.seeds} seed(s) for "
        f"{design.total_steps:,} steps{f', in {folder}' if folder else ''}"
    )
    captions = design.captions
    boards = {
        arm.number: store.new_board(folder, arm, captions[arm.number - 1])
        for arm in waiting
        if folder
    }
    if folder and waiting:
        tell(f"Watch them with: {shlex.join(['tensorboard', '--logdir', str(folder)])}")
    with contextlib.closing(_as_they_finish(waiting, boards, executor)) as finished:
        for arm, outcome in finished:
            outcomes[arm.number] = outcome
            name = f'[{len(outcomes)}/{len(design.arms)}] "{design.labels[arm.number - 1]}"'
            if isinstance(outcome, Failure):
                log.warning(f"{name} failed:\n{outcome.traceback.rstrip()}")
                continue
            if folder:
                store.save(folder, arm, outcome, boards[arm.number])
            tell(f"{name} trained in {outcome.seconds:.1f} s")
    return Study(design, outcomes, folder)


def _as_they_finish(
    arms: Sequence[Arm], boards: dict[int, Path], executor: Executor | None
) -> Generator[tuple[Arm, Outcome | Failure], None, None]:
    if executor is None:
        yield from ((arm, run_arm(arm, boards.get(arm.number))) for arm in arms)
        return
    futures = {
        executor.submit(run_arm, cloudpickle.dumps(arm), boards.get(arm.number)): arm
        for arm in arms
    }
    try:
        for future in as_completed(futures):
            lost = ConnectionError("the executor dropped this arm")
            error = lost if future.cancelled() else future.exception()
            # The executor's own frames would say nothing about why a worker was lost.
            failure = error and Failure.of(error.with_traceback(None))
            yield futures[future], failure or future.result()
    finally:
        for future in futures:
            future.cancel()


def write(study: Study, folder: Path, media: bool = True) -> None:
    """The findings. The numbers go first, so that an env that fails to render can't cost them."""
    store.write_json(folder / "study.json", exports.as_json(study))
    files.write_text(folder / "study.csv", exports.as_csv(study))
    gif = None
    if media and study.arms:
        save_png(pictures.curves(study), folder / "media/curves.png")
        save_png(pictures.areas(study), folder / "media/areas.png")
        if success := pictures.success(study):
            save_png(success, folder / "media/success.png")
        for number, (name, figure) in enumerate(pictures.terms(study).items(), 1):
            save_png(figure, folder / f"media/terms/{number}_{files.safe_name(name)}.png")
        gif = pictures.write_arms_gif(study, folder / "media/arms.gif")
    files.write_text(folder / "report.html", report.html(study, gif))
