"""Writing files whole, in folders that no two runs share."""

import contextlib
import itertools
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from rl_lightning.types import UsageError, WriteError

MAX_NAME_BYTES = 120


@contextlib.contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """The operating system lets go of the lock when its process ends, however that happens."""
    lock = filelock.FileLock(folder / ".lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"{folder} is in use by a run that is still going; let that end, or stop it, first"
        ) from None
    except OSError as error:
        raise WriteError(f"can't write in {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def write_whole(path: Path, write: Callable[[IO[bytes]], object]) -> Path:
    """Replace `path` in one step, or raise and leave what was there."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        return partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise WriteError(
            f"could not write {path}; any earlier one is unchanged: {cause}"
        ) from error
    finally:
        if partial.is_file():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    write_whole(path, lambda file: file.write(text.encode()))


def write_json(path: Path, contents: Any) -> None:
    write_text(path, json.dumps(contents, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def safe_name(text: str) -> str:
    """For a file or a folder, in any file system."""
    return re.sub(r"[^\w.-]+", "_", text).encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def new_version(log_dir: str | Path, name: str, files: dict[str, str] | None = None) -> Path:
    """A new `<log_dir>/<name>/version_N`, which holds `files` from the start.

    Runs that start together get different ones, as a rename onto a folder with files in it fails.
    """
    parent = Path(log_dir).expanduser() / safe_name(name)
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
