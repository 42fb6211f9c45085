"""What a command prints: one line for an error that the user can mend, and no library chatter."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator

from tqdm.contrib.logging import logging_redirect_tqdm

from rl_lightning.types import NonFiniteError, UsageError, WriteError


def silence_libraries() -> None:
    """Hide what Lightning and torch say that no user of this product can act on."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (".*LeafSpec", "GPU available but not used", ".*script_method", "TensorFloat32"):
        warnings.filterwarnings("ignore", message)


@contextlib.contextmanager
def tidy() -> Iterator[None]:
    """Exceptions from the user's own code pass through with their tracebacks."""
    try:
        with warnings.catch_warnings(), logging_redirect_tqdm([logging.getLogger("rl_lightning")]):
            silence_libraries()
            yield
    except (UsageError, NonFiniteError, WriteError) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
