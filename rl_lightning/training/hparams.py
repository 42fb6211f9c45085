"""Telling loggers a run's settings."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger

RESULTS = ("eval/return", "episode/return", "test/return", "final/best_return", "final/last_return")
"""TensorBoard's HParams tab shows the latest value of each beside the settings."""

_told: weakref.WeakSet[Logger] = weakref.WeakSet()  # some refuse a second set of values


def log(loggers: Sequence[Logger], settings: Mapping[str, Any]) -> None:
    for logger in (logger for logger in loggers if logger not in _told):
        _told.add(logger)
        if not isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(dict(settings))
            continue
        # Its own method can't name the results without plotting a made-up value of each.
        from torch.utils.tensorboard.summary import hparams

        logger.hparams.update(settings)
        shown = {k: x if isinstance(x, int | float) else str(x) for k, x in settings.items()}
        for summary in hparams(shown, dict.fromkeys(RESULTS, 0.0)):
            logger.experiment._get_file_writer().add_summary(summary)
