"""Run folders: `<log_dir>/<name>/version_N`."""

import itertools
import re
import uuid
from pathlib import Path

from rl_lightning.types import UsageError


def create(log_dir: str | Path, name: str, files: dict[str, str] | None = None) -> Path:
    """A new folder, which holds `files` from the moment that it exists.

    Runs that start together get different ones, as a rename onto a folder with files in it fails.
    """
    parent = Path(log_dir).expanduser() / re.sub(r"[^\w.-]+", "_", name)
    draft = parent / f".draft-{uuid.uuid4().hex}"
    try:
        draft.mkdir(parents=True)
        for file, text in (files or {".keep": ""}).items():
            (draft / file).write_text(text, encoding="utf-8")
        taken = [
            int(m[1]) for p in parent.iterdir() if (m := re.fullmatch(r"version_(\d+)", p.name))
        ]
        for version in itertools.count(max(taken, default=-1) + 1):
            folder = parent / f"version_{version}"
            try:
                return draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    except OSError as error:
        raise UsageError(f"can't write in {parent}: {error.strerror}; choose a --log_dir") from None
    raise AssertionError("unreachable")
