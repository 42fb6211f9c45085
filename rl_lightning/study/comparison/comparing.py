"""`compare`: train every arm, and say which learns faster."""

import contextlib
import functools
import logging
import shlex
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from rl_lightning import files
from rl_lightning.media.plots import save_png
from rl_lightning.study.comparison import exports, pictures, report, store
from rl_lightning.study.comparison.arms import Design, Rewards
from rl_lightning.study.comparison.results import Study
from rl_lightning.study.comparison.trial import Outcome, run_arm
from rl_lightning.study.executors import Failure, as_they_finish, choose_executor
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
    where: Any = {"executor": executor, "workers": workers, "scheduler": scheduler}
    with choose_executor(design, len(design.arms), **where) as pool:
        study = train(design, pool, folder, resume)
    if folder:
        write(study, folder, media)
    return study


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
    jobs = [functools.partial(run_arm, arm, boards.get(arm.number)) for arm in waiting]
    with contextlib.closing(as_they_finish(jobs, executor)) as finished:
        for index, outcome in finished:
            arm = waiting[index]
            outcomes[arm.number] = outcome
            name = f'[{len(outcomes)}/{len(design.arms)}] "{design.labels[arm.number - 1]}"'
            if isinstance(outcome, Failure):
                log.warning(f"{name} failed:\n{outcome.traceback.rstrip()}")
                continue
            if folder:
                store.save(folder, arm, outcome, boards[arm.number])
            tell(f"{name} trained in {outcome.seconds:.1f} s")
    return Study(design, outcomes, folder)


def write(study: Study, folder: Path, media: bool = True) -> None:
    """The findings. The numbers go first, so that an env that fails to render can't cost them."""
    files.write_json(folder / "study.json", exports.as_json(study))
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
