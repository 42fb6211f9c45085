"""What a command prints: one line for an error that the user can mend, and no library chatter."""

import contextlib
import logging
import signal
import sys
from collections.abc import Iterator

from tqdm.contrib.logging import logging_redirect_tqdm

from rl_lightning import quiet
from rl_lightning.types import NonFiniteError, StaleTraceError, UsageError, WriteError


@contextlib.contextmanager
def tidy() -> Iterator[None]:
    """Exceptions from the user's own code pass through with their tracebacks."""
    logger = logging.getLogger("rl_lightning")
    logger.addHandler(handler := logging.StreamHandler())  # for tqdm to write past its bar
    try:
        with quiet.libraries(), logging_redirect_tqdm([logger]):
            yield
    except (UsageError, NonFiniteError, StaleTraceError, WriteError) as error:
        print(f"error: {' '.join(str(error).split())}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def on_interrupt(message: str) -> Iterator[None]:
    """Print `message` at Ctrl-C, and take a SIGTERM for one."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print(message, file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
