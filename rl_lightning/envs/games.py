"""Atari and MinAtar, set up as the field plays them."""

import importlib
import importlib.util
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rl_lightning.types import UsageError

ATARI, MINATAR = "ALE/", "MinAtar/"
ATARI_STEPS = 27_000  # 30 minutes of play, at four frames a step
MINATAR_STEPS = 10_000
CELL = 24  # pixels


def is_game(source: object) -> bool:
    return isinstance(source, str) and source.startswith((ATARI, MINATAR))


def make(name: str, kwargs: dict[str, Any], time_limit: int | None) -> gym.Env:
    if name.startswith(MINATAR):
        _require(name, "minatar", "minatar")
        if not any(known.startswith(MINATAR) for known in gym.registry):
            importlib.import_module("minatar.gym").register_envs()
        return _MinAtar(
            gym.make(name, time_limit or MINATAR_STEPS, disable_env_checker=True, **kwargs)
        )
    _require(name, "atari", "ale_py", "cv2")
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    if kwargs.get("obs_type") == "ram":
        return gym.make(name, time_limit or ATARI_STEPS, disable_env_checker=True, **kwargs)
    kwargs = {"obs_type": "grayscale"} | kwargs
    skip, is_grey = kwargs.pop("frameskip", 4), kwargs["obs_type"] == "grayscale"
    env = gym.make(name, disable_env_checker=True, frameskip=1, **kwargs)
    env = wrappers.AtariPreprocessing(env, frame_skip=skip, grayscale_obs=is_grey)
    return wrappers.TimeLimit(wrappers.FrameStackObservation(env, 4), time_limit or ATARI_STEPS)


def _require(name: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UsageError(f'{name} needs an extra: pip install "rl-lightning[{extra}]"')


class _MinAtar(gym.Wrapper):
    """Its own pictures are 10 pixels wide, and a sticky action outlasts its reset."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        picture = self.env.render()
        if self.render_mode != "rgb_array":
            return picture
        return (255 * np.asarray(picture)).astype(np.uint8).repeat(CELL, 0).repeat(CELL, 1)
