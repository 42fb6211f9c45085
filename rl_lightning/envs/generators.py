"""The global random generators, from which many envs draw in place of their own."""

import contextlib
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

SEEDERS: dict[str, Callable[[int], None]] = {"python": random.seed, "numpy": np.random.seed}


def seed_all(seed: int, names: Collection[str] = SEEDERS) -> None:
    for name in names:
        SEEDERS[name](seed % 2**32)


@contextlib.contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Inside, both start from a state that `key` gives. Afterwards they are as they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state(legacy=False)
    try:
        seed_all(hash(key))
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def use_by(job: Callable[[], object]) -> tuple[tuple[str, ...], bool]:
    """The names of those that `job` draws from, and whether it seeds one itself."""

    def next_draws(key: int, first: Callable[[], object]) -> np.ndarray:
        with seeded(key):
            first()
            return np.array([random.random(), np.random.random()])

    after = next_draws(1, job)
    moved = after != next_draws(1, tuple)
    names = tuple(name for name, has_moved in zip(SEEDERS, moved) if has_moved)
    return names, bool(names) and bool((after == next_draws(2, job)).any())


class Reseeding(gym.Wrapper):
    """Seeds these generators before each call, which is ten times quicker than swapping them.

    So an episode follows from its seed and actions, whatever else is played beside it, and where.
    """

    def __init__(self, env: gym.Env, names: Collection[str]) -> None:
        super().__init__(env)
        self.names, self.start, self.steps = names, 0, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.start, self.steps = self.start + 1 if seed is None else seed, 0
        seed_all(self.start, self.names)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self.steps += 1
        seed_all(hash((self.start, self.steps)) >> 16, self.names)
        return self.env.step(action)
