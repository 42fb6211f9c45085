"""Time the public calls on a small and a large input, and watch a long run's memory and pace."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from lightning import Callback, Trainer

from rl_lightning import DQN, load, quiet, rewards
from rl_lightning.callbacks import PlotCurves, PlotProbabilities, RecordGif

OFF = {f"enable_{part}": False for part in ("checkpointing", "progress_bar", "model_summary")}


def timed(name, function, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        result = function()
    print(f"  {name:18}{(time.perf_counter() - start) / repeats * 1e3:10.2f} ms", flush=True)
    return result


def calls(folder, terms, **size):
    print(size)
    timed("rewards.parse", lambda: rewards.parse(" + ".join(["0.5*pole_angle"] * terms)))
    agent = timed(
        "construct", lambda: DQN("CartPole-v1", updates_per_block=1, compile=False, **size)
    )
    trainer = Trainer(accelerator="cpu", logger=False, **OFF)
    timed("fit", lambda: trainer.fit(agent))
    timed("save_checkpoint", lambda: trainer.save_checkpoint(folder / "last.ckpt"))
    timed("load", lambda: load(folder / "last.ckpt"))
    timed("best", agent.best)
    timed("score", agent.score)
    one = timed("member", lambda: agent.member(0))
    timed("predict", lambda: one.predict(np.zeros(4)), repeats=1_000)
    timed("export", one.export)
    for callback in (PlotCurves(), PlotProbabilities(), RecordGif()):
        timed(type(callback).__name__, lambda c=callback: c.make(agent, folder))


class Watch(Callback):
    def on_train_start(self, *_):
        self.time = time.perf_counter()

    def on_train_batch_end(self, trainer, agent, *_):
        if agent.session.crossed(50_000):
            before, self.time = self.time, time.perf_counter()
            memory = psutil.Process().memory_info().rss / 2**20
            each = (self.time - before) / 50_000 * 1e6
            print(f"  {agent.env_steps:8,} steps {each:6.0f} us a step {memory:6.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, quiet.libraries():
        calls(Path(name), terms=2, total_steps=1_000)
        calls(
            Path(name),
            terms=500,
            seeds=64,
            num_envs=32,
            hidden_sizes=[256, 256],
            steps_per_block=512,
            total_steps=50_000,
            eval_every=0,
        )
        print("a long run, with a buffer of 20,000")
        long = DQN("CartPole-v1", total_steps=300_000, buffer_size=20_000)
        Trainer(accelerator="cpu", logger=False, callbacks=[Watch()], **OFF).fit(long)
