"""One training run, in a run folder."""

import contextlib
import inspect
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rl_lightning import callbacks as ours
from rl_lightning import files, quiet
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks.media_callback import MediaCallback
from rl_lightning.cli import summary
from rl_lightning.cli.flags import require_known
from rl_lightning.core import checkpoint, config, saving, trainer_options
from rl_lightning.core.settings import Count, NonNegative, Number, checking
from rl_lightning.training import plan
from rl_lightning.training.evaluation import goal_of
from rl_lightning.types import UsageError

SET_BY_THE_RUN = {
    "accelerator": "--accelerator",
    "callbacks": "main(callbacks=...)",
    "default_root_dir": "--log_dir",
    "enable_checkpointing": "--checkpoint_seconds",
    "logger": "Trainer(logger=...) in Python",
    "log_every_n_steps": "--eval_every",
}


class Run:
    @checking
    def __init__(
        self,
        *,
        accelerator: plan.Accelerator = "auto",
        log_dir: str = "lightning_logs",
        stop_when_solved: bool = True,
        threshold: Number | None = None,
        expected_steps: Count | None = None,
        media: bool = True,
        gif_episodes: Sequence[Count] | None = None,
        checkpoint_seconds: NonNegative = 60,
        init_from: str | None = None,
        trainer: dict[str, Any] | None = None,
    ) -> None:
        """
        Args:
            accelerator: cpu or gpu; "auto" takes the faster one for the job.
            log_dir: Where run folders go.
            stop_when_solved: Stop once fresh greedy episodes show that the threshold is reached.
            threshold: The true return that counts as solved; the env's own by default.
            expected_steps: When the task is usually solved; it tells "auto" whether to compile.
            media: Make GIFs and plots.
            gif_episodes: The training episodes that progress.gif shows, such as [6,40,200].
            checkpoint_seconds: How often to write last.ckpt.
            init_from: A checkpoint or run folder to fine-tune, on this run's env and reward.
            trainer: Any argument of Lightning's Trainer, as --trainer.max_time 00:01:00:00.
        """
        self.accelerator, self.log_dir, self.media = accelerator, log_dir, media
        self.stop_when_solved, self.threshold = stop_when_solved, threshold
        self.expected_steps = expected_steps
        self.gif_episodes, self.checkpoint_seconds = gif_episodes, checkpoint_seconds
        self.init_from = init_from and str(Path(init_from).expanduser().resolve())
        self.trainer = trainer or {}
        require_known(self.trainer, inspect.signature(Trainer).parameters, "under trainer")
        for name in self.trainer.keys() & SET_BY_THE_RUN:
            raise UsageError(f"trainer.{name} is set by the run itself; use {SET_BY_THE_RUN[name]}")

    def settle(self, agent: Algorithm, named: str, earlier: plan.Plan | None = None) -> str:
        """Make the choices left to "auto". Returns YAML that repeats the run, less any code.

        The algorithm is `named` by its class, or as `file.py:Class`.
        """
        agent.expected_steps = self.expected_steps if self.stop_when_solved else None
        device = plan.device(self.accelerator, work := agent.fit_workload())
        hardware = torch.device("cuda" if device == "gpu" else "cpu")
        settings = dict(agent.arguments)
        chosen = plan.choose(work, hardware, earlier)._asdict()
        settings |= {name: chosen[name] for name in chosen.keys() & settings}
        own = {k: v for k, v in vars(self).items() if k != "log_dir"} | {"accelerator": device}
        first = {"algorithm": named} | {k: None for k in ("env",) if k in settings}
        return config.write(config.sayable(config.anchored(first | settings) | own))

    def fit(
        self,
        agent: Algorithm,
        name: str,
        extra: Sequence[Callback],
        resume: Path | None,
        command: Sequence[str],
        source: str,
        named: str,
    ) -> Path:
        """Train, and return the run's folder. Nothing is written until every setting has passed."""
        callbacks = self._callbacks(agent, extra)
        trainer = self._trainer(plan.device(self.accelerator, agent.fit_workload()), callbacks)
        trainer_options.check(trainer)
        device = trainer.strategy.root_device
        plan.require_room_for_data(agent.task, agent.memory_needed(), agent.seeds, device)
        last, steps, earlier = _resumed_from(resume, agent) if resume else (None, 0, None)
        text = self.settle(agent, named, earlier)
        if resume:
            files.write_text(resume / "config.yaml", text)
        folder = resume or files.new_version(self.log_dir, name, {"config.yaml": text})
        solved = next((c for c in callbacks if isinstance(c, ours.StopWhenSolved)), None)
        with contextlib.nullcontext() if resume else files.only_writer(folder):
            print(summary.opening(agent, source, solved), flush=True)
            # A killed run may have logged past its checkpoint; TensorBoard drops those points.
            purge = {"purge_step": steps + 1} if resume else {}
            trainer.logger = TensorBoardLogger(folder, "", "", default_hp_metric=False, **purge)  # type: ignore[arg-type]
            try:
                trainer.fit(agent, ckpt_path=last, weights_only=True)
            except ours.Interrupted:
                again = shlex.join([*command, "--resume", str(folder)])
                print(f"Saved at step {agent.env_steps:,}. Resume with: {again}", file=sys.stderr)
                raise
            print(f"{summary.closing(agent, solved, folder)} Files: {folder}")
        return folder

    def _callbacks(self, agent: Algorithm, extra: Sequence[Callback]) -> list[Callback]:
        """The standard ones, except where `extra` has one of the same class."""
        standard: list[Callback] = []
        may_evaluate = self.stop_when_solved or agent.eval_every
        usual = goal_of(agent.task, agent.true_reward).threshold
        if self.threshold is not None or (usual is not None and may_evaluate):
            standard.append(ours.StopWhenSolved(self.threshold))
        standard += [
            ours.WatchReward(),
            ours.EpisodesCsv(),
            ours.PlotCurves(),
            ours.PlotProbabilities(),
        ]
        standard.append(ours.RecordGif(at_episodes=self.gif_episodes))
        if self.trainer.get("enable_progress_bar", True):
            standard.insert(0, ours.StepsProgressBar())
        chosen = [c for c in standard if not any(isinstance(own, type(c)) for own in extra)]
        chosen += extra
        for callback in chosen:
            if isinstance(callback, ours.StopWhenSolved):
                callback.stop &= self.stop_when_solved
                callback.threshold = (
                    callback.threshold if self.threshold is None else self.threshold
                )
        chosen = [c for c in chosen if self.media or not isinstance(c, MediaCallback)]
        return [*chosen, ours.Checkpoints(every_seconds=self.checkpoint_seconds)]

    def _trainer(self, device: str, callbacks: list[Callback]) -> Trainer:
        has_own = any(isinstance(callback, Checkpoint) for callback in callbacks)
        options = {"enable_progress_bar": True, "enable_checkpointing": has_own} | self.trainer
        try:
            return quiet.trainer(accelerator=device, callbacks=callbacks, **options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise UsageError(f"the Trainer refuses {self.trainer}: {error}") from None


def _resumed_from(folder: Path, agent: Algorithm) -> tuple[Path | None, int, plan.Plan | None]:
    """The checkpoint, its step and its plan, if this agent can go on from it; or from the start."""
    last, best = folder / "checkpoints/last.ckpt", folder / "checkpoints/best.ckpt"
    if last.exists():
        saved = checkpoint.read(last, mmap=True)[checkpoint.KEY]
        saving.prepare_to_resume(saved, agent)
        return last, saved["env_steps"], plan.Plan(**saved["training"]["plan"])
    if best.exists() or (folder / "summary.json").exists():
        raise UsageError(
            f"{last} is gone, so this run can't go on, and starting it again here would replace "
            f"its results; start a new one with --config {folder / 'config.yaml'}"
        )
    return None, 0, None
