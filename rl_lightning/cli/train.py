"""`main`, which turns any algorithm into a script, and `rl-lightning train`."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback

from rl_lightning import algorithms, files, recipes, user_code
from rl_lightning.algorithms import Algorithm
from rl_lightning.cli import console
from rl_lightning.cli.flags import (
    PRINT_CONFIG,
    Flag,
    Parser,
    Words,
    flags_of,
    layered,
    require_known,
)
from rl_lightning.cli.run import Run
from rl_lightning.core import config
from rl_lightning.core.fine_tuning import Start
from rl_lightning.core.settings import fitted
from rl_lightning.recipes import Recipe
from rl_lightning.types import UsageError

SOURCES = {
    "config": Flag(None, "A YAML file of these settings. It replaces the tuned recipe."),
    "resume": Flag(None, "A run folder to continue."),
    "accept_edits": Flag(False, "Resume although the reward, env or algorithm has been edited."),
}
MAIN_FLAGS = [
    *("reward", "true_reward", "total_steps", "seed", "seeds", "accelerator", "lr", "hidden_sizes"),
    *("stop_when_solved", "media", "log_dir", "config", "resume", "init_from"),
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
        named = algorithm.__name__
        return _train(algorithm, named, Words.of(argv), defaults, recipe, callbacks, name, command)


def train(argv: Sequence[str]) -> None:
    """`rl-lightning train ALGO ENV [flags]`."""
    with console.tidy():
        words = Words.of(argv)
        command = ["rl-lightning", "train", *words.leading[:2]]
        if len(words.leading) < 2 and "help" in words.flags:
            algorithm = algorithms.find(words.leading[0] if words.leading else "dqn")
            _parser(algorithm, {}, "rl-lightning train ALGO ENV").typed(words)
        named, env, *rest = [*words.leading, *named_in_config(words, "train")]
        algorithm, words = algorithms.find(named), Words(rest, {"env": [env]} | words.flags)
        name = f"{algorithm.__name__.lower()}_{env.rpartition(':')[2]}"
        recipe = recipes.find(algorithm, env)
        named = named if user_code.is_reference(named) else algorithm.__name__
        _train(algorithm, named, words, {}, recipe, (), name, command, reward="env")


def named_in_config(words: Words, command: str) -> list[str]:
    """The algorithm and the env, or those of them that the command line leaves out."""
    if not (lacking := ["algorithm", "env"][len(words.leading) :]):
        return []
    resume, file = words.one("resume"), words.one("config")
    if not (resume or file):
        raise UsageError(f"name an algorithm and an env: rl-lightning {command} dqn CartPole-v1")
    settings = config.read(config_of(resume) if resume else str(file))
    settings |= {"env": env} if (env := words.one("env")) else {}
    for name in lacking:
        found = settings.get(name)
        is_known = str(found).lower() in algorithms.BUILT_IN or user_code.is_reference(str(found))
        if not isinstance(found, str) or name == "algorithm" and not is_known:
            raise UsageError(
                f"{resume or file} doesn't say where its {name} is; run the script that gave it, "
                f"with the same flags, or name it: rl-lightning {command} ALGO ENV, as file.py:name"
            )
    return [settings[name] for name in lacking]


def config_of(run: str | Path) -> Path:
    if not (file := Path(run).expanduser() / "config.yaml").is_file():
        raise UsageError(f"{file.parent} is no run folder: it has no config.yaml")
    return file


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
    named: str,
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
        resume = (file := config_of(resume)).parent
    elif accept_edits:
        raise UsageError("--accept_edits goes with --resume")
    with files.only_writer(resume) if resume and not only_print else contextlib.nullcontext():
        tuned = of_recipe(given)
        source = f"the recipe {recipes.name_of(recipe)}" if recipe else "no recipe"
        if file:
            known = {*parser.names} - {*SOURCES, *PRINT_CONFIG}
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
        start = None
        if settings.get("init_from") and not (
            resume and (resume / "checkpoints/last.ckpt").exists()
        ):
            start, chosen = (
                Start.read(settings["init_from"]),
                settings if file else defaults | given,
            )
            settings |= start.settings(algorithm, set(parser.names), chosen)
        options = {key: settings.pop(key) for key in flags_of(Run).keys() & settings}
        run = Run(**options)
        if "env" in parser.names and settings.get("env") is None:
            raise UsageError("name an environment with --env")
        agent = algorithm(**settings)
        if start:
            start.apply(agent)
        agent.accept_edits = fitted("accept_edits", accept_edits or False, bool)
        if only_print:
            print(run.settle(agent, named), end="")
        else:
            with _imports_left_alone():
                run.fit(agent, name, callbacks, resume, command, source, named)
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
    named = str(settings.pop("algorithm", algorithm.__name__)).rpartition(":")[2]
    if named.lower() not in [parent.__name__.lower() for parent in algorithm.__mro__]:
        raise UsageError(f"{file} is for the algorithm {named}, not {algorithm.__name__}")
    require_known(settings, known, f"in {file}")
    return settings
