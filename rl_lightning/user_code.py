"""Fetching what a user names as `file.py:name`: a reward, an env factory or an algorithm."""

import contextlib
import difflib
import os
import runpy
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rl_lightning.types import UsageError

MODULE = "user_file"  # the `__name__` of a file while it is run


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
    with importable(os.path.dirname(file)), importable(os.getcwd()):
        names = runpy.run_path(file, run_name=MODULE)
    if name not in names:
        raise UsageError(f"{file} defines no {name!r}.{suggest(name, names)}")
    return names[name]


def function(setting: str, value: Any) -> Any:
    """A setting that is a function, or its `file.py:name`."""
    if not isinstance(value, str):
        return value
    if not (is_reference(value) and callable(found := fetch(value))):
        raise UsageError(f"{setting} must be a function or its file.py:name, not {value!r}")
    return found


@contextlib.contextmanager
def importable(folder: str) -> Iterator[None]:
    """As a script's folder is, but after all that is installed, and only for a while."""
    sys.path.append(folder)
    try:
        yield
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
