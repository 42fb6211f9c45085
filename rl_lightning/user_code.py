"""Fetching what a user names as `file.py:name`: a reward, an env factory or an algorithm."""

import difflib
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rl_lightning.types import UsageError


def is_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def absolute(reference: str) -> str:
    """The same reference, meaning the same from any working directory."""
    file, _, name = reference.rpartition(":")
    return f"{Path(file).expanduser().resolve()}:{name}"


def fetch(reference: str) -> Any:
    """Run the file and return the named object.

    The file never enters `sys.modules`, so cloudpickle sends its functions to workers by value.
    """
    file, _, name = absolute(reference).rpartition(":")
    if not Path(file).is_file():
        raise UsageError(f"{reference!r}: there is no file {file}")
    names = runpy.run_path(file, run_name="user_file")
    if name not in names:
        raise UsageError(f"{file} defines no {name!r}.{suggest(name, names)}")
    return names[name]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
