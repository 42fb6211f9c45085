"""Film one episode of a policy."""

import contextlib
import copy
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image

from rl_lightning.media.frames import MAX_FPS, LazyFrames

MAX_SIZE = (640, 640)
RENDER_SECONDS = 5  # for a clip. MuJoCo with no GPU would take minutes.


class CannotRender(RuntimeError):
    """The environment gives no pictures."""


@dataclass(frozen=True)
class Clip:
    """One filmed episode. `frames`, `observations` and `frame_steps` have one entry a frame."""

    frames: Sequence[Image.Image]
    fps: float
    observations: list[Any]
    total_reward: float
    steps: int
    frame_steps: list[int]


class _Shot(NamedTuple):
    """One moment of an episode. Its pixels are compressed: renders are mostly flat colour."""

    step: int
    observation: Any
    size: tuple[int, int]
    pixels: bytes

    def frame(self) -> Image.Image:
        return Image.frombytes("RGB", self.size, zlib.decompress(self.pixels))


@contextlib.contextmanager
def _headless() -> Iterator[None]:
    """Keep pygame off the screen and speakers, but not for good: the user may want a window."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def moments(
    env: gym.Env, policy: Callable[[Any], Any], seed: int
) -> Iterator[tuple[Any, float, bool]]:
    """Along one episode: each observation, the return so far, and whether it is the last."""
    (observation, _), total, done = env.reset(seed=seed), 0.0, False
    while True:
        yield observation, total, done
        if done:
            return
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total, done = total + np.asarray(reward).item(), terminated or truncated


@_headless()
def film(env: gym.Env, policy: Callable[[Any], Any], seed: int, max_frames: int = 500) -> Clip:
    """Play one episode in `env`, which has `render_mode="rgb_array"` and a time limit.

    The clip holds the first frame and at most `max_frames` more, ending with the last. Frames are
    dropped evenly to stay within that and within `MAX_FPS`; the clip still plays in real time.
    Once rendering has taken `RENDER_SECONDS`, it skips to the last.
    """
    if max_frames < 1:
        raise ValueError(f"max_frames must be at least 1, not {max_frames}")
    env_fps = env.metadata.get("render_fps") or 30
    stride = math.ceil(env_fps / MAX_FPS)

    shots: list[_Shot] = []
    seconds = 0.0
    for steps, (observation, total_reward, done) in enumerate(moments(env, policy, seed)):  # noqa: B007
        if seconds > RENDER_SECONDS and not done:
            continue
        if steps > stride * max_frames:  # The length isn't known ahead, so halve as it grows.
            shots, stride = shots[::2], stride * 2
        if done or steps % stride == 0:
            start = time.perf_counter()
            shots.append(_shoot(env, steps, observation))
            seconds += (time.perf_counter() - start) * (steps > 0)  # the first sets things up

    return Clip(
        frames=LazyFrames(len(shots), lambda i: shots[i].frame()),
        fps=env_fps / stride,
        observations=[shot.observation for shot in shots],
        total_reward=total_reward,
        steps=steps,
        frame_steps=[shot.step for shot in shots],
    )


def _shoot(env: gym.Env, step: int, observation: Any) -> _Shot:
    frame = _render(env)
    frame.thumbnail(MAX_SIZE, Image.Resampling.BOX)
    # An env may overwrite the observation in place at its next step.
    return _Shot(step, copy.deepcopy(observation), frame.size, zlib.compress(frame.tobytes(), 1))


def _render(env: gym.Env) -> Image.Image:
    name = getattr(env, "name", None) or (env.spec.id if env.spec else type(env.unwrapped).__name__)
    try:
        pixels: Any = env.render()
    except NotImplementedError as error:
        raise CannotRender(f"{name} does not implement render()") from error
    except gym.error.DependencyNotInstalled as error:
        raise CannotRender(f"{name} needs another package to render: {error}") from error
    except Exception as error:
        if not type(error).__module__.startswith("mujoco"):  # which may not be installed
            raise
        way_out = "a display, or MUJOCO_GL set to egl or osmesa"
        raise CannotRender(f"{name} needs {way_out}: {error}") from error

    if not isinstance(pixels, np.ndarray):
        got = "None" if pixels is None else type(pixels).__name__
    elif pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
        got = f"a {pixels.dtype} array of shape {pixels.shape}"
    else:
        return Image.fromarray(pixels).convert("RGB")
    raise CannotRender(
        f"{name} rendered {got}, not a uint8 RGB image (its render_mode is {env.render_mode!r})"
    )
