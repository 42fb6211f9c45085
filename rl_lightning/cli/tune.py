"""`rl-lightning tune ALGO ENV --search NAME=A..B NAME=A,B ...`."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_lightning import algorithms, files, recipes
from rl_lightning.cli import console
from rl_lightning.cli.flags import (
    LOG_DIR,
    PRINT_CONFIG,
    Flag,
    Parser,
    Words,
    flags_of,
    layered,
)
from rl_lightning.cli.run import Run
from rl_lightning.cli.train import config_of, named_in_config, read_config
from rl_lightning.core import config
from rl_lightning.core.settings import fitted
from rl_lightning.study.tuning import tuner
from rl_lightning.study.tuning.brief import Brief
from rl_lightning.types import UsageError

FLAGS = (
    flags_of(tuner.tune)
    | {name: flag for name, flag in flags_of(Brief).items() if flag.help}
    | {
        "config": Flag(None, "A YAML file of these settings, or of train's, to start from."),
        "resume": Flag(None, "A search's folder to continue. Finished trials are kept."),
        **LOG_DIR,
    }
)
MAIN_FLAGS = [
    *("search", "reward", "true_reward", "trials", "minutes", "seeds", "total_steps", "objective"),
    *("workers", "scheduler", "accelerator", "log_dir", "config", "resume"),
]
SEARCH_FLAGS = [
    *("prune", "audit", "confirm_seeds", "final_episodes", "population", "seed", "init_from"),
    *("trial_episodes", "progress", "media"),
]
OF_A_TRAINING_RUN = flags_of(Run).keys() - {"accelerator", "init_from"}
OF_ITS_OWN = {"seed", "seeds", "compile", "tensor_env"}  # what `train` chose for one run


def tune(argv: Sequence[str]) -> None:
    with console.tidy():
        settings, resume = _read(Words.of(argv))
        log_dir = settings.pop("log_dir", "lightning_logs")
        only_print = settings.pop("print_config", None)
        where = {name: settings.pop(name, None) for name in ("workers", "scheduler")}
        shows = {k: fitted(k, settings.pop(k, True), bool) for k in ("progress", "media")}
        typed: dict[str, Any] = settings | {"search": _space(settings["search"])}
        brief = Brief(**typed)
        text = config.write(_repeatable(settings, brief))
        if only_print:
            print(text, end="")
            return
        with tuner.workers_for(brief, **where) as executor:
            name = f"tune_{brief.cls.__name__.lower()}_{brief.task.name}"
            folder = resume or files.new_version(str(log_dir), name, {"config.yaml": text})
            flags = [f"--{name}={value}" for name, value in where.items() if value]
            again = shlex.join(["rl-lightning", "tune", "--resume", str(folder), *flags])
            print(f"Searching {', '.join(brief.space)}, in {folder}", file=sys.stderr)
            with console.on_interrupt(f"Finished trials are saved. Resume with: {again}"):
                tuning = tuner.carry_out(brief, executor, folder, bool(resume), **shows)
        print(f"\n{tuning}\n\nReport: {folder / 'report.html'}")
        if tuning.improved:
            command = ["rl-lightning", "train", "--config", str(folder / "best.yaml")]
            print(f"Train with: {shlex.join(command)}")


def _read(words: Words) -> tuple[dict[str, Any], Path | None]:
    """The settings: flags over a config or, as for `train`, the recipe. And what to resume."""
    if "help" in words.flags:
        _parser(algorithms.find(words.leading[0] if words.leading else "ppo")).typed(words)
    named, env, *rest = [*words.leading, *named_in_config(words, "tune")]
    parser = _parser(algorithm := algorithms.find(named))
    given = parser.typed(Words(rest, words.flags))
    file, resume = given.pop("config", None), given.pop("resume", None)
    if resume:
        if file or "log_dir" in given:
            raise UsageError(
                "--resume keeps the search's own config and folder; drop the other flag"
            )
        resume = (file := config_of(resume)).parent
    beneath: dict[str, Any] = {}
    if file:
        known = {*parser.names, *OF_A_TRAINING_RUN} - {"config", "resume"}
        beneath = config.completed(read_config(file, algorithm, known), given | {"env": env})
        unused = OF_A_TRAINING_RUN if "search" in beneath else {*OF_A_TRAINING_RUN, *OF_ITS_OWN}
        beneath = {name: x for name, x in beneath.items() if name not in unused}
    elif recipe := recipes.find(algorithm, env):
        beneath = recipe.beneath({"reward": "env"} | given) | {"reward": "env"}
        beneath.pop("total_episodes", None)
    if given.keys() & {"trials", "minutes"}:
        beneath = {name: x for name, x in beneath.items() if name not in ("trials", "minutes")}
    settings = layered(beneath, given) | {"algorithm": named, "env": given.get("env", env)}
    # What lies beneath is only a start: it takes a flag to keep a setting out of the usual space.
    return {"search": None} | settings | {"fixed": list(given)}, resume


def _parser(algorithm: type) -> Parser:
    parser = Parser(
        "rl-lightning tune ALGO ENV [--search NAME=A..B NAME=A,B ...] [--flag VALUE ...]",
        "Search settings and reward weights for the highest true return, and confirm the winner "
        "on fresh seeds. The algorithm's flags give the settings to start from.",
    )
    flags = (own := flags_of(algorithm)) | {k: x for k, x in FLAGS.items() if k != "env"}
    parser.add_flags("the flags that matter most", flags, MAIN_FLAGS)
    parser.add_flags("the search", flags, SEARCH_FLAGS)
    parser.add_flags(algorithm.__name__, own)
    parser.add_flags("checking", PRINT_CONFIG)
    return parser


def _space(words: Any) -> dict[str, Any] | None:
    """From words such as `lr=1e-4..1e-2` and `n_step=1,3,5`."""
    if words is None or isinstance(words, dict):  # a config's may be a mapping
        return words
    found: dict[str, Any] = {}
    for word in words if isinstance(words, list) else [words]:
        name, has_values, values = (part.strip() for part in str(word).partition("="))
        if not (name and has_values):
            raise UsageError(f"--search takes NAME=A..B or NAME=A,B, not {word!r}")
        if name in found:
            raise UsageError(f"{name} is in the search twice")
        is_range = re.fullmatch(r"[^/,]*\.\.[^/,]*", values)
        found[name] = values if is_range else config.value(f"[{values}]", f"--search {name}")
    return found


def _repeatable(settings: dict[str, Any], brief: Brief) -> dict[str, Any]:
    """Settings that repeat the search from any folder."""
    own = {"algorithm": settings["algorithm"], "env": settings["env"], "seed": brief.seed}
    own |= {"total_steps": brief.total_steps}
    own |= {"search": settings["search"] or [f"{k}={x}" for k, x in brief.space.items()]}
    own |= {"init_from": brief.start.path} if brief.start else {}
    rest = {name: x for name, x in settings.items() if name not in (*own, "fixed")}
    return config.anchored(own | rest)
