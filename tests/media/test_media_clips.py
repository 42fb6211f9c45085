import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from rl_lightning.media.clips import CannotRender, film


def test_frames_and_observations_match_from_first_to_last(counter_clip):
    clip = counter_clip(4)
    assert (clip.steps, clip.total_reward, clip.fps) == (4, 2.0, 50)
    assert clip.frame_steps == [0, 1, 2, 3, 4]
    assert [observation[0] for observation in clip.observations] == [0, 1, 2, 3, 4]
    assert [frame.getpixel((0, 0))[0] for frame in clip.frames] == [0, 1, 2, 3, 4]


def test_a_fast_env_renders_only_the_frames_kept(counter_env):
    env = counter_env(7, fps=100)
    clip = film(env, lambda observation: 0, seed=0)
    assert (clip.frame_steps, clip.fps, env.renders) == ([0, 2, 4, 6, 7], 50, 5)


@pytest.mark.parametrize(("length", "stride"), [(10, 1), (11, 2), (20, 2), (21, 4), (1001, 128)])
def test_a_long_episode_thins_evenly_and_keeps_its_duration(counter_clip, length, stride):
    clip = counter_clip(length, max_frames=10)
    assert clip.frame_steps == [*range(0, length, stride), length]
    assert clip.fps == 50 / stride


def test_large_renders_are_scaled_down(counter_clip):
    assert counter_clip(1, size=(1280, 720)).frames[0].size == (640, 360)


def test_cartpole_is_seeded_filmed_exactly_and_stops_at_its_time_limit(monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    with gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=3) as env:
        clip = film(env, lambda observation: 0, seed=7)
        assert np.array_equal(clip.frames[-1], env.render())
        assert np.array_equal(clip.observations[0], env.reset(seed=7)[0])
    assert clip.steps == 3
    assert "SDL_VIDEODRIVER" not in os.environ  # Or render_mode="human" would open no window.


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        (None, "rendered None"),
        ("ansi", "rendered str"),
        (np.zeros((4, 5), np.uint8), r"shape \(4, 5\)"),
        (np.zeros((4, 5, 3)), "float64"),
        (NotImplementedError(), "does not implement"),
        (gym.error.DependencyNotInstalled("pygame is missing"), "pygame is missing"),
    ],
)
def test_cannot_render_names_the_cause(counter_env, outcome, cause):
    class Broken(counter_env):
        def render(self):
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

    with pytest.raises(CannotRender, match=f"Broken.*{cause}"):
        film(Broken(3), lambda observation: 0, seed=0)


TWENTY_GIFS = """
import resource, sys
from pathlib import Path
import gymnasium as gym
from rl_lightning.media import clips, gif, layout

for seed in range(20):
    with gym.make("CartPole-v1", render_mode="rgb_array") as env:
        clip = clips.film(env, lambda observation: 0, seed)
    gif.write_gif(Path(sys.argv[1]), layout.in_turn([clip], ["Episode"]))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_twenty_gifs_with_no_display_are_quiet_and_take_flat_memory(tmp_path):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("DISPLAY", "WAYLAND", "SDL_", "PYGAME_", "XDG_RUNTIME"))
    }
    # Linux starts a child's peak memory at its parent's, so a small shell stands in between.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", TWENTY_GIFS]
    result = subprocess.run(
        [*command, tmp_path / "a.gif"], env=environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")
    peaks = [int(line) for line in result.stdout.splitlines()]
    assert len(peaks) == 20
    assert peaks[-1] < 1.05 * peaks[2]


def test_a_slow_renderer_skips_to_the_last_frame(counter_env, monkeypatch):
    env = counter_env(100)
    monkeypatch.setattr("time.perf_counter", lambda: 2 * env.renders)
    assert film(env, lambda observation: 0, seed=0).frame_steps == [0, 1, 2, 3, 100]


def test_mujoco_with_no_opengl_cannot_render():
    class Headless(gym.Wrapper):
        def render(self):
            raise type("FatalError", (Exception,), {"__module__": "mujoco"})("no OpenGL")

    with pytest.raises(CannotRender, match="MUJOCO_GL"):
        film(Headless(gym.make("CartPole-v1")), lambda obs: 0, 0)
