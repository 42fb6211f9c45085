"""`main`, which turns any algorithm into a script, and `rl-lightning train`."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback

from rl_lightning import algorithms, files, recipes
from rl_lightning.algorithms import Algorithm
from rl_lightning.cli import config, console
from rl_lightning.cli.flags import (
    ONLY_IN_PYTHON,
    PRINT_CONFIG,
    Flag,
    Parser,
    Words,
    flags_of,
    layered,
    require_known,
)
from rl_lightning.cli.run import Run
from rl_lightning.core.settings import fitted
from rl_lightning.recipes import Recipe
from rl_lightning.types import UsageError

SOURCES = {
    "config": Flag(None, "A YAML file of these settings. It replaces the tuned recipe."),
    "resume": Flag(None, "A run folder to continue."),
    "accept_edits": Flag(False, "Resume although the reward, env or algorithm has been edited."),
}
MAIN_FLAGS = [
    *("reward", "total_steps", "seed", "seeds", "accelerator", "lr", "hidden_sizes"),
    *("stop_when_solved", "media", "log_dir", "config", "resume"),
]


def main(
    algorithm: type[Algorithm],
    *,
    recipe: Recipe | None = None,
    callbacks: Sequence[Callback] = (),
    argv: Sequence[str] | None = None,
    **defaults: Any,
) -> Algorithm:
    """Train `algorithm` as a script, with a flag for each of its constructor's arguments.

    Args:
        algorithm: A built-in algorithm or a subclass.
        recipe: An env and tuned settings. Flags beat them, and a `--config` replaces them.
        callbacks: Added to the standard ones; each replaces any of its own class.
        argv: The flags; those of the command line by default.
        defaults: Settings beneath all others, such as `env`. They may be Python objects.
    """
    script = Path(sys.argv[0])
    name = script.stem if script.suffix == ".py" else algorithm.__name__.lower()
    argv = sys.argv[1:] if argv is None else argv
    with console.tidy():
        command = [sys.executable, str(script)]
        return _train(algorithm, Words.of(argv), defaults, recipe, callbacks, name, command)


def train(argv: Sequence[str]) -> None:
    """`rl-lightning train ALGO ENV [flags]`."""
    with console.tidy():
        words = Words.of(argv)
        if len(words.leading) < 2:
            if "help" not in words.flags:
                raise UsageError("name an algorithm and an env: rl-lightning train dqn CartPole-v1")
            algorithm = algorithms.find(words.leading[0] if words.leading else "dqn")
            _parser(algorithm, {}, "rl-lightning train ALGO ENV").typed(words)
        named, env, *rest = words.leading
        algorithm, words = algorithms.find(named), Words(rest, {"env": [env]} | words.flags)
        name = f"{algorithm.__name__.lower()}_{env.rpartition(':')[2]}"
        recipe, command = recipes.find(algorithm, env), ["rl-lightning", "train", named, env]
        _train(algorithm, words, {}, recipe, (), name, command, reward="env")


def _parser(algorithm: type[Algorithm], tuned: dict[str, Any], command: str) -> Parser:
    own = flags_of(algorithm)
    flags = own | flags_of(Run) | SOURCES
    flags |= {k: flags[k]._replace(default=v) for k, v in tuned.items() if k in flags}
    parser = Parser(
        f"{command} [--flag VALUE ...]",
        f"Train {algorithm.__name__}. Built-in algorithms: {', '.join(algorithms.BUILT_IN)}.",
    )
    parser.add_flags("the flags that matter most", flags, MAIN_FLAGS)
    parser.add_flags(algorithm.__name__, flags, own)
    parser.add_flags("the run", flags | PRINT_CONFIG)
    return parser


def _train(
    algorithm: type[Algorithm],
    words: Words,
    defaults: dict[str, Any],
    recipe: Recipe | None,
    callbacks: Sequence[Callback],
    name: str,
    command: list[str],
    **over_recipe: Any,
) -> Algorithm:
    def of_recipe(flags: dict[str, Any]) -> dict[str, Any]:
        return recipe.beneath(over_recipe | flags) | over_recipe | recipe.run if recipe else {}

    defaults = ({"env": recipe.env} if recipe else {}) | defaults
    usage = " ".join([Path(command[0]).name, *command[1:]])
    parser = _parser(algorithm, defaults | of_recipe({}), usage)
    given = parser.typed(words)
    file, resume, accept_edits = (given.pop(key, None) for key in SOURCES)
    only_print = given.pop("print_config", None)
    if resume:
        if file or "log_dir" in given:
            raise UsageError("--resume keeps the run's own config and folder; drop the other flag")
        resume = Path(resume).expanduser()
        if not (file := resume / "config.yaml").is_file():
            raise UsageError(f"{resume} is no run folder: it has no config.yaml")
    elif accept_edits:
        raise UsageError("--accept_edits goes with --resume")
    with files.only_writer(resume) if resume and not only_print else contextlib.nullcontext():
        tuned = of_recipe(given)
        source = f"the recipe {recipes.name_of(recipe)}" if recipe else "no recipe"
        if file:
            known = {*parser.names, *ONLY_IN_PYTHON} - {*SOURCES, *PRINT_CONFIG}
            in_python = (
                defaults,
                tuned,
                {k: flag.default for k, flag in flags_of(algorithm).items()},
            )
            tuned = config.completed(read_config(file, algorithm, known), given, *in_python)
            source = f"no recipe, but {file}"
            if resume and tuned.get("compile") and (resume / "checkpoints/last.ckpt").exists():
                tuned["compile"] = "auto"  # which goes on as it did, on a machine that can
        settings = layered(defaults, tuned, given)
        options = {key: settings.pop(key) for key in flags_of(Run).keys() & settings}
        run = Run(**options)
        if "env" in parser.names and settings.get("env") is None:
            raise UsageError("name an environment with --env")
        agent = algorithm(**settings)
        agent.accept_edits = fitted("accept_edits", accept_edits or False, bool)
        if only_print:
            print(run.settle(agent), end="")
        else:
            with _imports_left_alone():
                run.fit(agent, name, callbacks, resume, command, source)
    return agent


@contextlib.contextmanager
def _imports_left_alone() -> Iterator[None]:
    """Looking through 400,000 imported objects for garbage would take a fifth of a short run."""
    atexit.register(gc.freeze)  # above all at exit
    with contextlib.ExitStack() as undo:
        if not gc.get_freeze_count():
            undo.callback(gc.unfreeze)
            gc.freeze()
        yield


def read_config(file: str | Path, algorithm: type[Algorithm], known: set[str]) -> dict[str, Any]:
    """A config's settings, if they are all `known` and it is meant for this algorithm."""
    settings = config.read(file)
    named = str(settings.pop("algorithm", algorithm.__name__))
    if named.lower() not in [parent.__name__.lower() for parent in algorithm.__mro__]:
        raise UsageError(f"{file} is for the algorithm {named}, not {algorithm.__name__}")
    require_known(settings, known, f"in {file}")
    return settings
