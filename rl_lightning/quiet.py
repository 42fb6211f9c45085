"""Hiding what libraries say that no user of this product can act on."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

from lightning import Trainer

NOISE = (
    *(".*LeafSpec", "GPU available but not used", ".*script_method", "TensorFloat32"),
    "np.append converted",  # NumPy 2.6, of Gymnasium's Acrobot
)


@contextlib.contextmanager
def below(level: int, *loggers: str) -> Iterator[None]:
    """Inside, these loggers say nothing less severe than `level`."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextlib.contextmanager
def libraries() -> Iterator[None]:
    with warnings.catch_warnings(), below(logging.WARNING, "lightning.pytorch", "lightning.fabric"):
        for message in NOISE:
            warnings.filterwarnings("ignore", message)
        yield


def trainer(**options: Any) -> Trainer:
    """One that prints and writes nothing but what `options` ask for."""
    off = {f"enable_{part}": False for part in ("checkpointing", "progress_bar", "model_summary")}
    usual: dict[str, Any] = {"accelerator": "cpu", "devices": 1, "logger": False, **off}
    return Trainer(**usual | options)
