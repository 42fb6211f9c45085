"""`rl-lightning evaluate` and `rl-lightning record`: what can be done with a checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_lightning import algorithms
from rl_lightning.callbacks import PlotProbabilities, RecordGif
from rl_lightning.cli import console, folders
from rl_lightning.cli.flags import Flag, Parser
from rl_lightning.core.settings import Count, Natural, checked
from rl_lightning.media.clips import CannotRender
from rl_lightning.types import UsageError

LOADING = {
    "env": Flag(None, "The environment; needed if it was file.py:make_env or module:Env-v0."),
    "env_kwargs": Flag(None, "Arguments for the env's constructor, if not those of training."),
    "max_episode_steps": Flag(None, "The time limit, if not that of training."),
    "algorithm": Flag(None, "file.py:Class, if the checkpoint is of your own subclass."),
}


def evaluate(argv: Sequence[str]) -> None:
    flags = {
        "episodes": Flag(100, "How many greedy episodes to play."),
        "seed": Flag(0, "The first episode's reset seed; the others follow it."),
    }
    with console.tidy():
        agent, options = _load("evaluate", "Score a checkpoint in real Gymnasium.", flags, argv)
        _evaluate(agent, **checked(_evaluate, (), options).kwargs)


def _evaluate(agent: Any, *, episodes: Count = 100, seed: Natural = 0) -> None:
    returns = agent.score(episodes, seed)
    for member, own in enumerate(returns):
        print(
            f"seed {agent.seed + member}: true return {own.mean():.1f} over {episodes} episodes "
            f"(deviation {own.std():.1f}, worst {own.min():.1f}, best {own.max():.1f})"
        )
    if agent.seeds > 1:
        print(f"median of {agent.seeds} seeds: {np.median(returns.mean(1)):.1f}")


def record(argv: Sequence[str]) -> None:
    flags = {
        "episodes": Flag(5, "How many episodes episodes.gif shows."),
        "member": Flag(0, "Which seed of a population to film, counting from 0."),
        "log_dir": Flag("lightning_logs", "Where the new folder goes."),
    }
    with console.tidy():
        agent, options = _load("record", "Make GIFs and plots of a checkpoint.", flags, argv)
        _record(agent, **checked(_record, (), options).kwargs)


def _record(
    agent: Any, *, episodes: Count = 5, member: Natural = 0, log_dir: str = "lightning_logs"
) -> None:
    agent.task.require_source()
    if member >= agent.seeds:
        raise UsageError(f"there is no member {member} among {agent.seeds} seed(s)")
    folder = folders.create(log_dir, "record") / "media"
    gifs = RecordGif(("episodes", "episode", "versus_random"), episodes, member=member)
    try:
        for maker in (PlotProbabilities(member=member), gifs):
            maker.make(agent, folder)
    except CannotRender as reason:
        raise UsageError(f"there is no GIF: {reason} The plot is in {folder}") from None
    print(f"Files: {folder}")


def _load(
    command: str, description: str, flags: dict[str, Flag], argv: Sequence[str]
) -> tuple[Any, dict[str, Any]]:
    parser = Parser(f"rl-lightning {command} CKPT [--flag VALUE ...]", description)
    parser.add_argument("checkpoint", help="A checkpoint, or a run folder for its best.ckpt.")
    parser.add_flags("flags", flags | LOADING)
    options = parser.typed(argv)
    path = Path(options.pop("checkpoint")).expanduser()
    path = path / "checkpoints/best.ckpt" if path.is_dir() else path
    given = {name: options.pop(name) for name in LOADING.keys() & options}
    if "algorithm" in given:
        return algorithms.find(given.pop("algorithm")).load_from_checkpoint(path, **given), options
    return algorithms.load(path, **given), options
