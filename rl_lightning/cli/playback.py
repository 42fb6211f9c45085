"""`rl-lightning evaluate`, `record` and `export`: what can be done with a checkpoint."""

from collections.abc import Callable, Sequence

import numpy as np

from rl_lightning import algorithms, files
from rl_lightning.algorithms import Algorithm
from rl_lightning.callbacks import PlotProbabilities, RecordGif
from rl_lightning.cli import console
from rl_lightning.cli.flags import Flag, Parser, Words, flags_of
from rl_lightning.cli.summary import figure
from rl_lightning.core import checkpoint, playing
from rl_lightning.core.settings import Count, Natural, checking
from rl_lightning.media.clips import CannotRender
from rl_lightning.types import UsageError

LOADING = {
    "env": Flag(None, "The environment; needed if it was file.py:make_env or module:Env-v0."),
    "env_kwargs": Flag(None, "Arguments for the env's constructor, if not those of training."),
    "max_episode_steps": Flag(None, "The time limit, if not that of training."),
    "algorithm": Flag(None, "file.py:Class, if the checkpoint is of your own subclass."),
    "network": Flag(None, "file.py:name, if the agent was trained with your own."),
    "true_reward": Flag(None, "What to score, if not that of training, or if it was your code."),
}


def evaluate(argv: Sequence[str]) -> None:
    _command(_evaluate, "evaluate", "Score a checkpoint in real Gymnasium.", argv)


def record(argv: Sequence[str]) -> None:
    _command(_record, "record", "Make GIFs and plots of a checkpoint.", argv)


def export(argv: Sequence[str]) -> None:
    _command(_export, "export", "Write a checkpoint's greedy policy as ONNX.", argv)


@checking
def _export(agent: Algorithm, /, *, output: str = "policy.onnx", member: Natural = 0) -> None:
    """
    Args:
        output: The file to write.
        member: Which seed of a population, counting from 0.
    """
    _require_member(agent, member)
    agent.member(member).export(output)
    print(f"File: {output}")


def _require_member(agent: Algorithm, member: int) -> None:
    if member >= agent.seeds:
        raise UsageError(f"there is no member {member} among {agent.seeds} seed(s)")


@checking
def _evaluate(agent: Algorithm, /, *, episodes: Count = 100, seed: Natural = 0) -> None:
    """
    Args:
        episodes: How many greedy episodes to play.
        seed: The first episode's reset seed; the others follow it.
    """
    returns, successes = playing.scores(agent, episodes, seed)
    for member, own in enumerate(returns):
        mean, deviation, worst, best = map(figure, (own.mean(), own.std(), own.min(), own.max()))
        success = f", success {successes[member].mean():.0%}" if agent.task.has_success else ""
        print(
            f"seed {agent.seed + member}: true return {mean} over {episodes} episodes "
            f"(deviation {deviation}, worst {worst}, best {best}){success}"
        )
    if agent.seeds > 1:
        print(f"median of {agent.seeds} seeds: {figure(np.median(returns.mean(1)))}")


@checking
def _record(
    agent: Algorithm,
    /,
    *,
    episodes: Count = 5,
    member: Natural = 0,
    log_dir: str = "lightning_logs",
) -> None:
    """
    Args:
        episodes: How many episodes episodes.gif shows.
        member: Which seed of a population to film, counting from 0.
        log_dir: Where the new folder goes.
    """
    agent.task.require_source()
    _require_member(agent, member)
    folder = files.new_version(log_dir, "record") / "media"
    gifs = RecordGif(("episodes", "episode", "versus_random"), episodes, member=member)
    try:
        for maker in (PlotProbabilities(member=member), gifs):
            maker.make(agent, folder)
    except CannotRender as reason:
        raise UsageError(f"there is no GIF: {reason} The plot is in {folder}") from None
    print(f"Files: {folder}")


def _command(function: Callable[..., None], name: str, summary: str, argv: Sequence[str]) -> None:
    usage = f"rl-lightning {name} CKPT [--flag VALUE ...]"
    parser = Parser(usage, f"{summary} CKPT may be a run folder, for its best.ckpt.")
    parser.add_flags("flags", flags_of(function) | LOADING)
    with console.tidy():
        options = parser.typed(Words.of(argv), "checkpoint")
        if "checkpoint" not in options:
            raise UsageError(f"name a checkpoint: {usage}")
        path = checkpoint.located(options.pop("checkpoint"))
        given = {name: options.pop(name) for name in LOADING.keys() & options}
        own = "algorithm" in given and algorithms.find(given.pop("algorithm"))
        function((own.load_from_checkpoint if own else algorithms.load)(path, **given), **options)
