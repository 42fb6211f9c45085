"""Time class defaults on the CPU and on a GPU, which is what `accelerator="auto"` chooses between.

    python benchmarks/devices.py [--only TEXT ...] [--jobs 16]

Runs compile side by side, wait for each other, and are then timed one at a time.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

SECONDS = 1.0
WIDE, EAGER = {"hidden_sizes": [512, 512]}, {"compile": False}
ROWS = [
    *(("DQN", "CartPole-v1", {"seeds": seeds}) for seeds in (1, 2, 4, 32)),
    ("DQN", "CartPole-v1", WIDE),
    *(("DQN", "CartPole-v1", {"seeds": seeds} | EAGER) for seeds in (1, 16)),
    *(("DQN", "LunarLander-v3", {"seeds": seeds}) for seeds in (1, 4)),
    *(("SAC", "Pendulum-v1", {"seeds": seeds}) for seeds in (1, 4)),
    *(("PPO", "CartPole-v1", {"seeds": seeds}) for seeds in (1, 4, 32)),
    *(("PPO", "LunarLander-v3", {"seeds": seeds}) for seeds in (1, 4)),
]


def measure(algorithm, env, settings, device, warm, turn):
    """Microseconds a step a seed, and the arithmetic that `auto` judges by."""
    import lightning
    import torch

    import rl_lightning
    from rl_lightning import quiet

    class Clock(lightning.Callback):
        start = None

        def now(self, agent):
            if device == "gpu":
                torch.cuda.synchronize()
            return time.perf_counter(), agent.env_steps

        def on_train_batch_end(self, trainer, agent, *_):
            self.warm_blocks = getattr(self, "warm_blocks", 0) + (agent.session.learner.updates > 2)
            if self.warm_blocks == 3:
                warm.wait()
                turn.acquire()
                self.start = self.now(agent)
            elif self.start and (end := self.now(agent))[0] > self.start[0] + SECONDS:
                self.each = (end[0] - self.start[0]) / (end[1] - self.start[1]) / agent.seeds
                trainer.should_stop = True

    settings = {"compile": True, "total_steps": 10**7, "eval_every": 0} | settings
    agent, clock = getattr(rl_lightning, algorithm)(env, **settings), Clock()
    try:
        with quiet.libraries():
            quiet.trainer(accelerator=device, callbacks=[clock]).fit(agent)
    finally:
        turn.release() if clock.start else warm.abort()
    if agent.session.engine.refused:
        raise RuntimeError(f"not compiled: {agent.session.engine.refused}")
    return clock.each * 1e6, agent.fit_workload().arithmetic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="rows such as `PPO LunarLander`")
    parser.add_argument("--jobs", type=int, default=16, help="runs that compile at once")
    args = parser.parse_args()
    rows = [row for row in ROWS if any(text in " ".join(map(str, row)) for text in args.only)]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context, together = multiprocessing.get_context("spawn"), max(1, args.jobs // 2)
    print("| Microseconds a step a seed | Arithmetic, millions | CPU | GPU |\n|---|---|---|---|")
    for first in range(0, len(rows), together):
        group = rows[first : first + together]
        with context.Manager() as manager, ProcessPoolExecutor(2 * len(group), context) as pool:
            shared = manager.Barrier(2 * len(group)), manager.Lock()
            runs = [
                [pool.submit(measure, *row, device, *shared) for device in ("cpu", "gpu")]
                for row in group
            ]
            for row, pair in zip(group, runs):
                (cpu, arithmetic), (gpu, _) = (run.result() for run in pair)
                name = " ".join(map(str, row))
                print(f"| {name} | {arithmetic / 1e6:.1f} | {cpu:.3g} | {gpu:.3g} |", flush=True)


if __name__ == "__main__":
    main()
