"""`rl-lightning audit`: what a reward asks for."""

import typing
from collections.abc import Sequence

from rl_lightning import files, study
from rl_lightning.cli import console
from rl_lightning.cli.flags import LOG_DIR, Flag, Parser, Words, flags_of
from rl_lightning.core.settings import fitted
from rl_lightning.study.auditing.judgement import Status
from rl_lightning.types import UsageError

FAILED = 3  # 1 and 2 are the exit codes of errors
FAILURES = [status for status in typing.get_args(Status) if status != "sound"]
OWN = {
    "fail_on": Flag(None, f"Exit with {FAILED} at these statuses, as in: exploited inconclusive."),
    "media": Flag(True, "Write the GIF and the plots."),
    **LOG_DIR,
}
MAIN_FLAGS = ["reward", "true_reward", "checkpoints", "gamma", "fail_on"]


def audit(argv: Sequence[str]) -> None:
    parser = Parser(
        "rl-lightning audit ENV [--flag VALUE ...]",
        "Find out whether a reward pays most for doing the task and, if not, why.",
    )
    flags = flags_of(study.audit) | OWN
    parser.add_flags("the flags that matter most", flags, MAIN_FLAGS)
    parser.add_flags("other flags", flags)
    with console.tidy():
        options = parser.typed(Words.of(argv), "env")
        if "env" not in options:
            raise UsageError("name an env: rl-lightning audit MountainCar-v0 --reward car_energy")
        fail_on, media, log_dir = (options.pop(name, flag.default) for name, flag in OWN.items())
        media = fitted("media", media, bool)
        for status in set(fail_on or ()) - set(FAILURES):
            raise UsageError(f"fail_on takes {', '.join(map(repr, FAILURES))}, not {status!r}")
        print(result := study.audit(**options), flush=True)
        folder = result.save(files.new_version(log_dir, f"audit_{result.env}"), media)
        print(f"\nReport: {folder / 'report.html'}")
        if result.status in (fail_on or ()):
            raise SystemExit(FAILED)
