"""Finding out, by trying it, whether an env can be copied and what its episodes depend on."""

import builtins
import contextlib
import inspect
import io
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from rl_lightning.engine import RandomStream
from rl_lightning.envs import generators, masks, reading
from rl_lightning.envs.actions import Numbers
from rl_lightning.envs.base import TensorEnv
from rl_lightning.envs.reading import Reader, Reading, layers
from rl_lightning.types import UsageError

STEPS = 50
DISTURBED_STEPS = (0, 2)

WHY_ONE = {
    "instance": "it is one object",
    "asked": "env_copies is false",
    "once": "a second copy can't be opened",
    "ever": "it can be opened only once",
    "shared": "its copies disturb each other",
    "writes": "it writes a file",
    "seeds": "it seeds a global random generator",
    "unrepeatable": "no two copies play an episode alike, so they may disturb each other",
}
KEPT = ("instance", "ever", "writes")  # of these, the first that was opened is the only one

Record = list[tuple[Any, np.ndarray, float]]
"""Each step's action, flat observation and reward. The reset's action is None."""


class Habits(NamedTuple):
    mask: str = ""  # where it keeps its action mask
    draws: tuple[str, ...] = ()  # the global generators that it draws from
    ignores_seed: bool = False  # as a feed does, which moves on at each reset
    why_one: str = ""  # a key of `WHY_ONE`, if it isn't to be copied
    stack: int = 1  # how many frames an observation is said to hold


@contextlib.contextmanager
def noting_writes(files: list[IO[Any]]) -> Iterator[None]:
    """Lists the files that are opened for writing inside, other than by importing a module."""
    plain_open, here = io.open, _place()

    def noting(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = plain_open(file, mode, *args, **kwargs)
        is_file = not isinstance(file, int) and opened.seekable() and file != os.devnull
        if opened.writable() and is_file and _place() == here:
            files.append(opened)
        return opened

    builtins.open = io.open = noting
    try:
        yield
    finally:
        builtins.open = io.open = plain_open


def _place() -> tuple[int, int]:
    """Which thread this is, and how many imports it has under way."""
    frames = traceback.walk_stack(sys._getframe())
    return threading.get_ident(), sum(f.f_code.co_name == "_find_and_load" for f, _ in frames)


def examine(first: gym.Env, open_env: Callable[[], gym.Env], trial: "Trial") -> Habits:
    """It opens two more copies, unless it can't, and closes them."""
    mask = trial.mask_of(first)
    try:
        second = open_env()
    except Exception:
        return Habits(mask, why_one="once" if _opens_again(first, open_env, trial) else "ever")
    if second.unwrapped is first.unwrapped:
        return Habits(mask, why_one="instance")
    with contextlib.ExitStack() as closing:
        closing.callback(close_quietly, second)
        draws, seeds = generators.use_by(lambda: trial.play(first))
        if seeds:
            return Habits(mask, why_one="seeds")
        trial.draws = draws
        try:
            disturbed = trial.play(_pinned(second), beside=first)
        except Exception:  # it had no trouble alone
            disturbed = []
        closing.callback(close_quietly, third := open_env())
        is_same = bool(disturbed) and trial.repeats(_pinned(third), disturbed)
        is_repeatable = trial.repeats(third, disturbed if is_same else trial.play(third))
    why_one = "" if is_same else "shared" if is_repeatable else "unrepeatable"
    return Habits(mask, draws, not is_repeatable, why_one)


def require_pure(env: TensorEnv, view: gym.Env, trial: "Trial") -> None:
    """All of a batch's envs share one object, and one draw from a generator outside torch."""

    def attributes() -> dict[str, Any]:
        own = {name: getattr(env, name, None) for name in [*vars(type(env)), *vars(env)]}
        return {k: (x, getattr(x, "_version", 0)) for k, x in own.items() if not callable(x)}

    before = attributes()
    draws, _ = generators.use_by(lambda: trial.play(view, steps=1))
    for name, (value, version) in attributes().items():
        is_property = inspect.isdatadescriptor(getattr(type(env), name, None))
        old = before.get(name, (None, -1))
        if not is_property and (old[0] is not value or old[1] != version):
            raise UsageError(
                f"{trial.name} changes self.{name}, which all of its envs share; make that part of "
                "the state that reset and step return"
            )
    if draws:
        raise UsageError(
            f"{trial.name} draws from {draws[0]}'s generator, which would give all of its envs the "
            "same number; use torch.rand or torch.randn"
        )


def _opens_again(first: gym.Env, open_env: Callable[[], gym.Env], trial: "Trial") -> bool:
    """Once `first` has been closed. If not, that one must still work."""
    first.close()
    try:
        open_env().close()
    except Exception as refusal:
        try:
            reading.reset(first, 0)
        except Exception:
            raise UsageError(
                f"{trial.name} can't be opened a second time, even after it was closed "
                f"({refusal}); make it yourself, and give that instance as the env"
            ) from refusal
        return False
    return True


def close_quietly(env: gym.Env) -> None:
    with contextlib.suppress(Exception):  # closing another copy may have closed its simulator
        env.close()


def _pinned(env: gym.Env) -> gym.Env:
    """With any generator of its own in a set state, so that two copies can be compared."""
    for layer in layers(env):
        for key, value in list(vars(layer).items()):
            if isinstance(value, np.random.Generator):
                setattr(layer, key, np.random.default_rng(0))
            elif isinstance(value, np.random.RandomState | random.Random | gym.Space):
                value.seed(0)
    return env


class Trial:
    """Short episodes of random, allowed actions."""

    def __init__(self, name: str, time_limit: int, use_mask: bool) -> None:
        self.name, self.time_limit = name, time_limit
        self.mask: str | None = None if use_mask else ""
        self.draws: tuple[str, ...] = ()
        self.met: set[Any] = set()  # the keys of `info`

    def mask_of(self, env: gym.Env) -> str:
        if self.mask is None:
            has_choices = masks.choices(env.action_space)
            self.mask = masks.source(env, reading.reset(env, 0)[1]) if has_choices else ""
        return self.mask

    def _reading(self, env: gym.Env) -> Reading:
        reader = Reader((env.observation_space, env.action_space), self.mask_of(env), {}, self.met)
        limited = gym.wrappers.TimeLimit(env, self.time_limit)
        return Reading(generators.Reseeding(limited, self.draws), self.name, reader)

    def play(self, env: gym.Env, beside: gym.Env | None = None, steps: int = STEPS) -> Record:
        """`beside` is reset now and then, which an independent copy doesn't notice."""
        played, other = self._reading(env), beside and self._reading(beside)
        with RandomStream(0):
            obs, choose = played.reset(seed=0)[0], chooser(played)
            record: Record = [(None, obs, 0.0)]
            for step in range(steps):
                if other and step in DISTURBED_STEPS:
                    with RandomStream(1):
                        others = other.reset(seed=step + 1)[0]
                    if self.mask:  # the action must be allowed even if the two share one world
                        obs = np.minimum(obs, others)
                if (action := choose(obs)) is None:
                    break
                obs, reward, *ends, _ = played.step(action)
                record.append((action, obs, reward))
                if any(ends):
                    break
        return record

    def repeats(self, env: gym.Env, record: Record) -> bool:
        played, ends = self._reading(env), [False]
        with RandomStream(0):
            for action, obs, reward in record:
                if any(ends):
                    return False
                if action is None:
                    now, paid = played.reset(seed=0)[0], 0.0
                else:
                    now, paid, *ends, _ = played.step(action)
                pairs = (now, obs), (paid, reward)
                if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
                    return False
        return True


def chooser(env: Reading) -> Callable[[np.ndarray], Any]:
    """From a flat observation to a random action that it allows, or None if there is none."""
    rng, flags, space = np.random.default_rng(0), env.reader.flags, env.action_space
    if not isinstance(space, gym.spaces.Box):
        return lambda obs: flags.pick(obs[-flags.size :] if env.reader.mask else 1, rng)
    numbers = Numbers(space)
    convert = numbers.converter()
    return lambda _: convert(numbers(torch.tensor(rng.uniform(-1, 1, numbers.size))).numpy())
