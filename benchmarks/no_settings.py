"""Class defaults beside Stable-Baselines3's, for the same steps: return, and time to reach it.

    python benchmarks/no_settings.py [--only TEXT ...] [--seeds 4] [--peer_seeds 2] [--keep FILE]

It needs the `box2d`, `mujoco` and `peers` extras. Each run has a core of its own.
Defaults were tuned on seeds from 1000, and never on the envs that are marked as held out.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    algorithm: str
    env: str
    budget: int
    held_out: bool = False


ROWS = [
    *(Row("DQN", env, 100_000) for env in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0")),
    Row("DQN", "LunarLander-v3", 100_000),
    Row("DQN", "Thermostat-v0", 30_000),
    Row("DQN", "Lift-v0", 50_000),
    Row("DQN", "Warehouse-v0", 30_000, held_out=True),
    Row("DQN", "Barge-v0", 50_000, held_out=True),
    Row("PPO", "LunarLander-v3", 300_000),
    *(Row("PPO", env, 200_000) for env in ("HalfCheetah-v5", "Hopper-v5")),
    Row("PPO", "Empty-5x5-v0", 20_000),
    *(Row("PPO", env, 50_000) for env in ("DoorKey-5x5-v0", "Tank-v0", "Dish-v0")),
    Row("PPO", "Taxi-v4", 200_000),  # masked, beside MaskablePPO
    Row("PPO", "Reactor-v0", 50_000, held_out=True),
    *(Row("SAC", env, 100_000) for env in ("Hopper-v5", "HalfCheetah-v5")),
    Row("SAC", "MountainCarContinuous-v0", 50_000),
    Row("SAC", "Tank-v0", 10_000),
    Row("TD3", "InvertedPendulum-v5", 20_000),
]
OURS, PEERS = "rl_lightning", ("sb3", "sb3+VecNormalize")
KEY = ("library", "algorithm", "env", "budget", "seed")


def measure(*job):
    import learners

    library, *run = job
    if library == OURS:
        return dict(zip(KEY, job)) | learners.ours(*run)
    return dict(zip(KEY, job)) | learners.stable_baselines(*run, normalize=library == PEERS[1])


def seconds_to(goal, runs):
    """The median time at which a seed first scores that."""
    times = [next((t for _, t, *_, score in run["curve"] if score >= goal), np.inf) for run in runs]
    return np.median(times)


def cell(runs):
    if not runs:
        return "not run"
    seconds, scores = zip(*(run["curve"][-1][1:3] for run in runs))
    each = ", ".join(f"{score:.4g}" for score in sorted(scores))
    return f"**{np.median(scores):.4g}** ({each}), {np.median(seconds):.0f} s"


def line(row, results):
    mine = [r for r in results if tuple(r[name] for name in KEY[1:4]) == row[:3]]
    ours, *peers = ([r for r in mine if r["library"] == name] for name in (OURS, *PEERS))
    solved = ""
    if ours and "solved_at" in ours[0]:
        steps = sorted(run["solved_at"] or np.inf for run in ours)
        solved = ", ".join(f"{n / 1000:.0f}k" if n < np.inf else "never" for n in steps)
    race = ""
    if ours and any(peers):
        finals = [
            np.median([r["curve"][-1][2] for r in runs]) if runs else -np.inf for runs in peers
        ]
        better = peers[int(np.argmax(finals))]
        _, spent, _, goal = np.median([run["curve"][-1] for run in better], axis=0)
        race = f"{seconds_to(goal, ours) / spent:.2f}".replace("inf", "never")
    name = f"{row.algorithm}, {row.env}{' (held out)' * row.held_out}, {row.budget // 1000}k"
    return f"| {' | '.join([name, solved, *map(cell, (ours, *peers)), race])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="rows such as `PPO Hopper`")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--peer_seeds", type=int, default=2)
    parser.add_argument("--first_seed", type=int, default=0, help="of ours")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a file of finished runs, to go on from")
    args = parser.parse_args()
    rows = [r for r in ROWS if any(text in f"{r.algorithm} {r.env}" for text in args.only)]
    kept = args.keep.read_text().splitlines() if args.keep and args.keep.exists() else []
    results = list(map(json.loads, kept))
    done = {tuple(result[name] for name in KEY) for result in results}
    seeds = dict.fromkeys(PEERS, range(args.peer_seeds))
    seeds[OURS] = range(args.first_seed, args.first_seed + args.seeds)
    jobs = [(who, *row[:3], seed) for row in rows for who in seeds for seed in seeds[who]]
    jobs = [j for j in jobs if (j[0], j[2]) != (PEERS[1], "Taxi-v4")]  # it has no units
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(measure, *j) for j in jobs if j not in done]):
            results.append(future.result())
            with open(args.keep or os.devnull, "a") as file:
                print(json.dumps(results[-1]), file=file)
    print("| Steps | Solved at | Ours | SB3 | SB3 with `VecNormalize` | Time to match |")
    print("|---|---|---|---|---|---|")
    print(*(line(row, results) for row in rows), sep="\n")


if __name__ == "__main__":
    main()
