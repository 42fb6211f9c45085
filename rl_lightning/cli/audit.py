"""`rl-lightning audit`: what a reward asks for, before any training."""

from collections.abc import Sequence

from rl_lightning import files, study
from rl_lightning.cli import console
from rl_lightning.cli.flags import LOG_DIR, Parser, Words, flags_of
from rl_lightning.types import UsageError


def audit(argv: Sequence[str]) -> None:
    parser = Parser(
        "rl-lightning audit ENV [--flag VALUE ...]",
        "Find out what a reward asks for, before any training.",
    )
    parser.add_flags("flags", flags_of(study.audit) | LOG_DIR)
    with console.tidy():
        options = parser.typed(Words.of(argv), "env")
        if "env" not in options:
            raise UsageError("name an env: rl-lightning audit MountainCar-v0 --reward car_energy")
        log_dir = options.pop("log_dir", LOG_DIR["log_dir"].default)
        print(result := study.audit(**options))
        print(f"\nFiles: {result.save(files.new_version(log_dir, f'audit_{result.env}'))}")
