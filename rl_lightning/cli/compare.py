"""`rl-lightning compare ENV --rewards R1 R2 ...`."""

import functools
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl_lightning import algorithms, files
from rl_lightning.cli import console
from rl_lightning.cli.flags import (
    LOG_DIR,
    PRINT_CONFIG,
    Flag,
    Parser,
    Words,
    flags_of,
    layered,
    require_known,
)
from rl_lightning.core import config
from rl_lightning.rewards.text import anchor
from rl_lightning.study.comparison import comparing
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.comparing import train, write
from rl_lightning.study.comparison.naming import named
from rl_lightning.study.conditions import WEIGHT
from rl_lightning.study.executors import choose_executor
from rl_lightning.types import UsageError

FLAGS = (
    flags_of(comparing.compare)
    | flags_of(Design.lay_out)
    | {
        "rewards": Flag(
            None, 'One for each arm: env my.py:name, or named, as shaped="env + swing_up".'
        ),
        "config": Flag(None, "A YAML file of these settings."),
        "resume": Flag(None, "A study folder to continue. Finished arms are kept."),
        **LOG_DIR,
    }
)
MAIN_FLAGS = [
    *("rewards", "seeds", "total_steps", "grid", "algorithm", "workers", "scheduler"),
    *("accelerator", "media", "log_dir", "config", "resume"),
]
ONLY_FOR_TRAIN = {
    "reward": "list the arms' rewards with --rewards",
    "stop_when_solved": "every arm spends its whole budget",
    "gif_episodes": "its GIF shows each arm after training",
    "checkpoint_seconds": "it saves each arm when that has finished",
    "trainer": "every arm spends its whole budget on a Trainer of its own",
}
WHERE, SOURCES = ("workers", "scheduler"), ("config", "resume")


def compare(argv: Sequence[str]) -> None:
    say = functools.partial(print, file=sys.stderr)
    with console.tidy():
        settings, resume, only_print = _read(argv)
        log_dir, media = settings.pop("log_dir", "lightning_logs"), settings.pop("media", True)
        if not isinstance(media, bool):
            raise UsageError(f"media must be true or false, not {media!r}")
        where = {name: settings.pop(name, None) for name in WHERE}
        design = Design(**settings)
        text = config.write(_repeatable(settings, design) | {"media": media})
        if only_print:
            print(text, end="")
            return
        with choose_executor(design, len(design.arms), **where) as executor:
            name = f"compare_{design.task.name}"
            folder = resume or files.new_version(str(log_dir), name, {"config.yaml": text})
            flags = [f"--{name}={value}" for name, value in where.items() if value]
            again = shlex.join(["rl-lightning", "compare", "--resume", str(folder), *flags])
            with console.on_interrupt(f"Finished arms are saved. Resume with: {again}"):
                study = train(design, executor, folder, bool(resume), say)
        print(f"\n{study}", flush=True)
        write(study, folder, media)
        print(f"Report: {folder / 'report.html'}")
        if study.failed:
            say(f"error: {len(study.failed)} arm(s) failed. Try them again with: {again}")
            raise SystemExit(1)


def _read(argv: Sequence[str]) -> tuple[dict[str, Any], Path | None, bool]:
    """The settings, with flags over the config; the folder to resume; and `--print_config`."""
    words = Words.of(argv)
    for flag in list(words.flags):
        name, _, key = flag.partition(".")
        if name == "grid" and key:
            raise UsageError(f"write --{flag} as --grid {key}=A,B")
        if flag == "stop_when_solved" and config.value(str(words.one(flag))) is False:
            del words.flags[flag]
        elif name in ONLY_FOR_TRAIN:
            raise UsageError(f"a study takes no --{name}: {ONLY_FOR_TRAIN[name]}")
    given: dict[str, Any] = {name: x for name in ["algorithm"] if (x := words.one(name))}
    given |= {"rewards": words.flags["rewards"]} if words.one("rewards") else {}
    given |= {"grid": _grid(words.flags["grid"])} if words.one("grid") else {}
    file, resume = (Path(x).expanduser() if (x := words.one(n)) else None for n in SOURCES)
    if resume:
        if file or "log_dir" in words.flags:
            raise UsageError(
                "--resume keeps the study's own config and folder; drop the other flag"
            )
        if not (file := resume / "config.yaml").is_file():
            raise UsageError(f"{resume} is no study folder: it has no config.yaml")
    beneath = _config(file, given) if file else {}

    parser = _parser(layered(beneath, given))
    given = {k: x for k, x in parser.typed(words, "env").items() if k not in SOURCES} | given
    only_print = given.pop("print_config", False)
    require_known(beneath, set(parser.names) - {*SOURCES, *PRINT_CONFIG}, f"in {file}")
    settings = layered(config.completed(beneath, given), given)
    if isinstance(grid := settings.get("grid"), dict):
        plain = (name for name in grid if not str(name).startswith(WEIGHT))
        require_known(plain, {*parser.names, "reward"}, "in the grid")
    if settings.get("env") is None or "rewards" not in settings:
        raise UsageError(
            "name an env and rewards: rl-lightning compare Pendulum-v1 --rewards env swing_up"
        )
    return settings, resume, only_print


def _grid(words: Sequence[str]) -> dict[str, Any]:
    grid: dict[str, Any] = {}
    for word in words:
        name, has_values, values = word.partition("=")
        if has_values and (name.isidentifier() or name.startswith(WEIGHT) and ":" not in name):
            part = {name: config.value(f"[{values}]", f"--grid {name}")}
        elif not isinstance(part := config.value(word, "--grid"), dict):
            raise UsageError(f"--grid takes name=A,B or a YAML mapping, not {word!r}")
        for name in part.keys() & grid.keys():
            raise UsageError(f"{name} is in the grid twice")
        grid |= part
    return grid


def _config(file: Path, given: dict[str, Any]) -> dict[str, Any]:
    """A study's config, or one written for `train`. `--grid` and `--rewards` beat it."""
    settings = {k: v for k, v in config.read(file).items() if k not in given.get("grid", ())}
    if "reward" in settings:
        reward = {"reward": settings.pop("reward")}
        if "rewards" not in settings | given:
            settings["rewards"] = list(config.completed(reward, {}).values())
    for name, reason in ONLY_FOR_TRAIN.items():
        if settings.pop(name, None):
            print(f"A study doesn't use the {name} in {file}: {reason}.", file=sys.stderr)
    return settings


def _parser(settings: dict[str, Any]) -> Parser:
    """With the flags of every algorithm in the study."""
    grid = settings.get("grid")
    names = grid.get("algorithm") if isinstance(grid, dict) else None
    parser = Parser(
        "rl-lightning compare ENV --rewards R1 R2 ... [--flag VALUE ...]",
        "Find out which reward learns faster. Every arm has the same settings, the algorithm's "
        "defaults unless you give others, and is scored on the true reward.",
    )
    parser.add_flags("the flags that matter most", FLAGS, MAIN_FLAGS)
    parser.add_flags("measuring", FLAGS, ["threshold", "eval_every", "final_episodes"])
    parser.add_flags("fine-tuning", FLAGS, ["init_from"])
    for name in names if isinstance(names, list) and names else [settings.get("algorithm", "dqn")]:
        algorithm = algorithms.find(str(name))
        flags = flags_of(algorithm)
        parser.add_flags(algorithm.__name__, flags, [name for name in flags if name != "reward"])
    parser.add_flags("checking", PRINT_CONFIG)
    return parser


def _repeatable(settings: dict[str, Any], design: Design) -> dict[str, Any]:
    """Settings that repeat the study from any folder."""
    settings = config.anchored(settings)
    texts = [(name, anchor(str(reward))) for name, reward in named(settings["rewards"])]
    is_mapping = isinstance(settings["rewards"], dict)
    rewards = dict(texts) if is_mapping else [f"{name}={x}" if name else x for name, x in texts]
    own = {"env": settings["env"], "rewards": rewards}
    own |= {name: getattr(design, name) for name in ("seeds", "total_steps", "eval_every")}
    if design.start:
        own["init_from"] = design.start.path
    if grid := settings.get("grid"):
        own["grid"] = {k: [config.anchored({k: x})[k] for x in xs] for k, xs in grid.items()}
    return own | {name: value for name, value in settings.items() if name not in own}
