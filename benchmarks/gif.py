"""Time and peak memory of `write_gif` against `imageio.mimsave`, on captioned CartPole frames.

    python benchmarks/gif.py [--frames 2500]

Each writer has a process of its own. Filming is not timed. `write_gif`'s time includes unpacking
and captioning the frames; `mimsave` is handed finished RGB arrays, and needs about 6 GB.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import imageio
import numpy as np

from rl_lightning.media.clips import film
from rl_lightning.media.frames import Animation
from rl_lightning.media.gif import write_gif
from rl_lightning.media.layout import in_turn


def balance(observation: np.ndarray) -> int:
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def cartpole(frames: int) -> Animation:
    clips = []
    with gym.make("CartPole-v1", render_mode="rgb_array") as env:
        while sum(len(clip.frames) for clip in clips) < frames:
            clips.append(film(env, balance, seed=len(clips)))
    animation = in_turn(clips, [f"Episode {i + 1}" for i in range(len(clips))])
    return Animation(animation.frames[:frames], animation.fps)


def measure(writer: str, frames: int) -> tuple[float, float, float]:
    """Seconds, the process's peak memory in MB, and the file's size in MB."""
    animation = cartpole(frames)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cartpole.gif")
        if writer == "mimsave":
            arrays = [np.asarray(frame) for frame in animation.frames]
            start = time.perf_counter()
            imageio.mimsave(path, arrays, duration=1000 / animation.fps, loop=0)
        else:
            start = time.perf_counter()
            write_gif(path, animation)
        seconds = time.perf_counter() - start
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        return seconds, peak / 1e6, path.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=2500)
    frames = parser.parse_args().frames

    results = []
    for writer in ("write_gif", "mimsave"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak, size = process.submit(measure, writer, frames).result()
        print(f"{writer:10} {seconds:6.1f} s  {peak:6.0f} MB peak  {size:5.1f} MB file", flush=True)
        results.append((seconds, peak))
    (seconds, peak), (baseline_seconds, baseline_peak) = results
    print(f"{baseline_seconds / seconds:.1f}x faster in 1/{baseline_peak / peak:.0f} of the memory")


if __name__ == "__main__":
    main()
