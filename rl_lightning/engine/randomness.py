"""Private random streams for code that calls plain `torch.rand`."""

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")

_turn = threading.RLock()  # torch has one generator, so fits in threads take turns with it


def get_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)


class RandomStream:
    """Inside `with`, torch's default generators continue this stream; outside, the caller's.

    So hooks draw random numbers the ordinary way, and nothing else can disturb a run's.
    """

    def __init__(self, *key: int, device: torch.device = CPU) -> None:
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        self.device = device
        self.state = {
            d.type: torch.Generator(d).manual_seed(seed).get_state() for d in (CPU, device)
        }

    def __enter__(self) -> None:
        _turn.acquire()
        try:
            self.outside = get_state(self.device)
            set_state(self.state, self.device)
        except BaseException:
            _turn.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self.state = get_state(self.device)
            set_state(self.outside, self.device)
        finally:
            _turn.release()


@contextlib.contextmanager
def everywhere(*key: int) -> Iterator[None]:
    """A new stream in Python's and NumPy's global generators as well as in torch's."""
    with RandomStream(*key), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(repr(key))
        np.random.seed(np.random.SeedSequence(key).generate_state(2))
        yield
