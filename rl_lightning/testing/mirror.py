"""`check_tensor_env`: does a tensor env do what the Gymnasium env that it mirrors does?"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.stats import ks_2samp

from rl_lightning.engine import RandomStream
from rl_lightning.envs import generators, habits, masks
from rl_lightning.envs.base import AsGymnasium, State, TensorEnv
from rl_lightning.envs.reading import Reading
from rl_lightning.envs.task import Task
from rl_lightning.types import EnvLike, UsageError, map_tensors, tensors_in

STARTS = 500
FALSE_ALARM = 1e-6
LONGEST_HOLD = 40  # held actions reach the walls and endings that jitter doesn't

StateOf = Callable[[gym.Env, Any], State]


def check_tensor_env(
    tensor_env: TensorEnv,
    original: EnvLike,
    *,
    state_of: StateOf | None = None,
    steps: int = 5_000,
    tolerance: float = 1e-4,
) -> list[str]:
    """Return the checks passed, or raise an AssertionError that shows the first difference.

    The original plays random actions, and the tensor env takes each step from the same state, so
    rounding never adds up. Steps must not be random; starts are compared as distributions.

    Args:
        tensor_env: The mirror.
        original: A Gymnasium id, class, function or instance.
        state_of: `(unwrapped env, observation) -> state`; by default its `state`, if that has the
            right shape, or else the observation.
        steps: How many to compare.
        tolerance: The difference allowed, as a part of the largest size that each number reaches.
    """
    mirror, task = Task.of(tensor_env), Task.of(original)
    for name in ("observation_space", "action_space", "time_limit", "mask_size"):
        if (own := getattr(mirror, name)) != (other := getattr(task, name)):
            raise AssertionError(f"{mirror.name}'s {name} is {own}, and {task.name}'s is {other}")
    with (
        RandomStream(0),
        generators.seeded(0),
        contextlib.closing(mirror.make_reading()) as copy,
        contextlib.closing(task.make_reading()) as env,
    ):
        _compare_starts(copy, env, tolerance)
        pairs = list(_side_by_side(copy, env, state_of or _usual(tensor_env), steps))
    names = [name for name in pairs[0][1] if all(name in a and name in b for _, a, b in pairs)]
    for name in names:
        ours, theirs = np.array([(a[name], b[name]) for _, a, b in pairs], float).swapaxes(0, 1)
        wrong = ~(np.abs(ours - theirs) <= tolerance * np.abs(theirs).max(0))
        if wrong.any():
            at = int(np.argwhere(wrong)[0, 0])
            raise AssertionError(
                f"{name} differs in {wrong.reshape(len(pairs), -1).any(1).sum():,} of {steps:,} "
                f"steps. {pairs[at][0]}, {mirror.name} gives {ours[at]} and {task.name} gives "
                f"{theirs[at]}"
            )
    return ["spaces", "time limit", "starts", *names]


def _usual(tensor_env: TensorEnv) -> StateOf:
    like = tensors_in(tensor_env.start(0))

    def state_of(env: gym.Env, obs: Any) -> State:
        for found in (getattr(env, "state", None), obs):
            if len(like) == 1 and found is not None and np.shape(found) == like[0].shape:
                return torch.tensor(np.array(found), dtype=like[0].dtype)
        raise UsageError("give state_of=lambda env, obs: ..., which makes the tensor env's state")

    return state_of


def _compare_starts(copy: Reading, env: Reading, tolerance: float) -> None:
    ours, theirs = (
        np.array([e.reset(seed=first + seed)[0] for seed in range(STARTS)], float)
        for e, first in ((copy, 0), (env, STARTS))
    )
    grain = tolerance * np.abs(theirs).max(0) + 1e-30
    tests = ks_2samp(np.round(ours / grain), np.round(theirs / grain), method="asymp")
    if tests.pvalue.min() * ours.shape[1] < FALSE_ALARM:
        i = int(tests.pvalue.argmin())
        a, b = (np.quantile(x[:, i], [0, 0.5, 1]).round(4) for x in (ours, theirs))
        raise AssertionError(
            f"episodes start differently: the least, median and most of observation {i} are {a} "
            f"in {copy.name} and {b} in {env.name}"
        )


def _side_by_side(
    copy: Reading, env: Reading, state_of: StateOf, steps: int
) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """For each step: where it began, and what each of the two gave."""
    view, choose, rng = copy.unwrapped, habits.chooser(env), np.random.default_rng(0)
    assert isinstance(view, AsGymnasium)
    has_ended, action = True, None
    for step in range(steps):
        if has_ended:
            flat, hold = env.reset(seed=step)[0], int(LONGEST_HOLD ** rng.random())
        if action is None or env.steps % hold == 0 or env.reader.mask:
            action = choose(flat)
        copy.reset(seed=0)
        view.state = map_tensors(torch.clone, state_of(env.unwrapped, env.obs))
        where = f"From the state {view.state} with the action {action}"
        ours, theirs = _results(copy, action), _results(env, action)
        flat, has_ended = theirs["the observation"], theirs["terminated"] or theirs.pop("cut")
        del ours["cut"]
        yield where, ours, theirs


def _results(env: Reading, action: Any) -> dict[str, Any]:
    obs, reward, terminated, truncated, _ = env.step(action)
    numbers = {k: x for k, x in env.info.items() if np.asarray(x).dtype.kind in "biuf"}
    own = {"the observation": obs, "the reward": reward, "terminated": terminated, "cut": truncated}
    return own | {f"info[{k!r}]": np.array(x) for k, x in numbers.items() if k != masks.KEY}
