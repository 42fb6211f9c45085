"""The base of this package's callbacks, and of any that wants `agent` to have its type."""

import tempfile
import weakref
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from rl_lightning import files

_folders: weakref.WeakKeyDictionary[Logger | Trainer, Any] = weakref.WeakKeyDictionary()


# Lightning types each hook's second argument as any LightningModule, which no override may narrow.
_Callback: Any = Callback


class AgentCallback(_Callback):
    """A Lightning callback whose hooks may be typed `agent: Algorithm`, with its `session`."""

    running_order = 0  # callbacks run by this number, and then as they were listed


def run_folder(trainer: Trainer, name: str = "", given: str | Path | None = None) -> Path:
    """Where a callback's files go: as `given`, or else to `name` in a folder of the run's own."""
    logger = trainer.logger
    if vars(trainer)["fast_dev_run"]:  # which leaves no files
        if trainer not in _folders:
            _folders[trainer] = tempfile.TemporaryDirectory()
        return Path(_folders[trainer].name, name)
    if given or logger is None or isinstance(logger, TensorBoardLogger | CSVLogger):
        return Path(given or Path(trainer.log_dir or ".", name))
    if logger not in _folders:  # as ModelCheckpoint chooses; `log_dir` is the same for all runs
        root, version = logger.save_dir or trainer.default_root_dir, logger.version
        if version is None:
            _folders[logger] = files.new_version(root, str(logger.name))
        else:
            version = version if isinstance(version, str) else f"version_{version}"
            _folders[logger] = Path(root, str(logger.name), version)
    return _folders[logger] / name
