"""Time rl_lightning beside its peers, and print the ratios. Needs the `peers` extra.

    python benchmarks/speed.py [--suite cpu|wide|env|gpu] [--only TEXT] [--repeats N]

Each measurement has a process of its own. With repeats, the runners take turns and each keeps its
best. Each row starts with an empty cache of compiled code.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import workloads

# `Trainer.fit`, the command line, a user's subclass, and a user's tensor env
OURS = ("ours", "script", "mellow", "own_env")
WIDE, LANDER = {"hidden_sizes": [256, 256]}, {"env": "LunarLander-v3"}
EAGER = {"compile": False}


class Row(NamedTuple):
    name: str
    algorithm: str
    steps: dict[str, int]  # for each runner in `workloads`
    settings: dict = {}  # for all of them
    own: dict = {}  # for ours alone


def ours(steps, count=1):
    return dict.fromkeys(OURS[:count], steps)


SUITES = {
    "cpu": [
        Row("DQN, 1 seed, eager", "DQN", ours(9_600, 3) | {"sb3": 3_200}, own=EAGER),
        Row("DQN, 1 seed", "DQN", ours(51_200, 3) | {"sb3": 2_048, "rejax": 10_240}),
        Row("DQN, 32 seeds", "DQN", ours(6_400, 3) | {"rejax": 1_024}, {"seeds": 32}),
        Row("PPO, 1 seed", "PPO", ours(819_200, 2) | {"sb3": 40_960, "rejax": 204_800}),
        Row("PPO, 32 seeds", "PPO", ours(51_200, 2) | {"rejax": 10_240}, {"seeds": 32}),
        Row("SAC, 1 seed", "SAC", ours(4_000, 2) | {"sb3": 600, "rejax": 2_000}),
        Row(
            "SAC, blocks of 32", "SAC", ours(6_400) | {"rejax": 2_000}, {}, {"steps_per_block": 32}
        ),
        Row("REINFORCE, 1 seed", "REINFORCE", ours(150_000, 2) | {"plain": 20_000}),
    ],
    "wide": [  # rejax's DQN is always 2x64, and it has no LunarLander
        Row("DQN 2x256, 1 seed", "DQN", ours(6_400) | {"sb3": 1_024}, WIDE),
        Row("DQN 2x256, 8 seeds", "DQN", ours(1_920), WIDE | {"seeds": 8}),
        Row("SAC 2x256", "SAC", ours(1_000) | {"sb3": 600}, WIDE),
        Row("DQN, LunarLander", "DQN", ours(19_200) | {"sb3": 2_048}, LANDER),
        Row("PPO, LunarLander", "PPO", ours(102_400) | {"sb3": 20_480}, LANDER),
        Row("DQN, 10x buffer and steps", "DQN", ours(512_000), own={"buffer_size": 102_400}),
        Row("DQN, prioritised", "DQN", ours(51_200), own={"prioritized": True}),
        Row("DQN, 32 seeds, eager", "DQN", ours(1_280, 3), {"seeds": 32}, EAGER),
    ],
    "env": [
        Row("DQN, 1 seed", "DQN", ours(102_400) | {"own_env": 102_400, "sb3": 2_048}),
        Row("PPO, 1 seed", "PPO", ours(819_200) | {"own_env": 819_200, "sb3": 40_960}),
        Row("PPO, 32 seeds", "PPO", ours(51_200) | {"own_env": 51_200}, {"seeds": 32}),
    ],
    "gpu": [
        Row("DQN, 1 seed", "DQN", ours(12_800, 3) | {"sb3": 1_024, "rejax": 4_096}),
        Row("DQN, 1,024 seeds", "DQN", ours(6_400) | {"rejax": 2_048}, {"seeds": 1024}),
        Row(
            "PPO, 1,024 seeds",
            "PPO",
            ours(102_400) | {"own_env": 102_400, "rejax": 40_960},
            {"seeds": 1024},
        ),
    ],
}


def measure(who, row, device, scratch):
    settings = row.settings | ({"compile": True} | row.own if who in OURS else {})
    # Inductor keeps its cache, and apart from that its precompiled headers, under TMPDIR.
    os.environ.update(TMPDIR=scratch, TORCHINDUCTOR_CACHE_DIR=f"{scratch}/cache")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        work = getattr(workloads, who)
        return pool.submit(work, row.algorithm, row.steps[who], device=device, **settings).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="cpu")
    parser.add_argument("--only", default="", help="only rows whose names contain this")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no_peers", action="store_true")
    args = parser.parse_args()
    device = "gpu" if args.suite == "gpu" else "cpu"
    print("Microseconds for each env step of each seed, and as a multiple of ours.")
    print("In brackets, the seconds spent compiling by the first run and by the last.")
    for row in SUITES[args.suite]:
        if args.only not in row.name:
            continue
        runs = {who: [] for who in row.steps if who in OURS or not args.no_peers}
        with tempfile.TemporaryDirectory() as scratch:
            for who in [*runs] * args.repeats:
                runs[who].append(measure(who, row, device, scratch))
        best = {who: min(each for _, each in results) for who, results in runs.items()}
        print(row.name)
        for who, results in runs.items():
            first, last = results[0][0], results[-1][0]
            compiling = f"[{first:.0f} s, {last:.0f} s]" if first else ""
            ratio = best[who] / best["ours"]
            print(f"  {who:8}{best[who]:9.4g}{ratio:7.2f}x  {compiling}", flush=True)


if __name__ == "__main__":
    main()
