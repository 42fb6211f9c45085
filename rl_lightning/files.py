"""One writer to a folder at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from rl_lightning.types import UsageError, WriteError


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
