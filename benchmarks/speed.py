"""Time rl_lightning beside its peers, and print the ratios. Needs the `peers` extra.

    python benchmarks/speed.py [--suite cpu|wide|gpu] [--only TEXT] [--repeats N]

Each measurement has a process of its own. With repeats, ours and the peers take turns and each
keeps its best.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import workloads

WIDE = {"hidden_sizes": (256, 256)}
LANDER = {"env": "LunarLander-v3"}
ON, OFF = {"compile": True}, {"compile": False}

# A row: its name, the algorithm, our steps and settings, then each peer's steps and settings.
SUITES = {
    "cpu": [
        ("DQN, 1 seed, eager", "DQN", (6_400, OFF), {"sb3": (2_048, {})}),
        ("DQN, 1 seed", "DQN", (25_600, ON), {"sb3": (2_048, {}), "rejax": (10_240, {})}),
        ("DQN, 32 seeds", "DQN", (3_200, ON | {"seeds": 32}), {"rejax": (1_024, {"seeds": 32})}),
        ("MellowDQN, 1 seed, eager", "MellowDQN", (6_400, OFF), {}),
        ("MellowDQN, 1 seed", "MellowDQN", (25_600, ON), {}),
        ("MellowDQN, 32 seeds", "MellowDQN", (3_200, ON | {"seeds": 32}), {}),
        ("PPO, 1 seed", "PPO", (409_600, ON), {"sb3": (40_960, {}), "rejax": (204_800, {})}),
        ("PPO, 32 seeds", "PPO", (30_720, ON | {"seeds": 32}), {"rejax": (10_240, {"seeds": 32})}),
        ("SAC, 1 seed", "SAC", (3_000, ON), {"sb3": (600, {}), "rejax": (2_000, {})}),
        ("REINFORCE, 1 seed", "REINFORCE", (100_000, ON), {"plain": (20_000, {})}),
    ],
    "wide": [  # rejax's DQN is always 2x64, and it has no LunarLander
        (
            "DQN 2x256, 1 seed",
            "DQN",
            (6_400, ON | WIDE),
            {"sb3": (1_024, WIDE)},
        ),
        (
            "DQN 2x256, 8 seeds",
            "DQN",
            (1_280, ON | WIDE | {"seeds": 8}),
            {},
        ),
        ("DQN, LunarLander", "DQN", (12_800, ON | LANDER), {"sb3": (2_048, LANDER)}),
        ("PPO, LunarLander", "PPO", (102_400, ON | LANDER), {"sb3": (20_480, LANDER)}),
        ("DQN, 10x the buffer and steps", "DQN", (256_000, ON | {"buffer_size": 102_400}), {}),
        ("DQN, prioritised", "DQN", (25_600, ON | {"prioritized": True}), {}),
        ("DQN, 32 seeds, eager", "DQN", (1_280, OFF | {"seeds": 32}), {}),
        ("MellowDQN, 32 seeds, eager", "MellowDQN", (1_280, OFF | {"seeds": 32}), {}),
    ],
    "gpu": [
        ("DQN, 1 seed", "DQN", (12_800, ON), {"sb3": (1_024, {}), "rejax": (4_096, {})}),
        (
            "DQN, 1,024 seeds",
            "DQN",
            (6_400, ON | {"seeds": 1024}),
            {"rejax": (2_048, {"seeds": 1024})},
        ),
        (
            "PPO, 1,024 seeds",
            "PPO",
            (102_400, ON | {"seeds": 1024}),
            {"rejax": (40_960, {"seeds": 1024})},
        ),
        ("MellowDQN, 1 seed", "MellowDQN", (12_800, ON), {}),
    ],
}


def measure(who, algorithm, steps, settings):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(getattr(workloads, who), algorithm, steps, **settings).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="cpu")
    parser.add_argument("--only", default="", help="only rows whose names contain this")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no_peers", action="store_true")
    args = parser.parse_args()
    device = {"device": "gpu" if args.suite == "gpu" else "cpu"}
    print("Microseconds for each env step of each seed; seconds of compiling in brackets.")
    for name, algorithm, own, peers in SUITES[args.suite]:
        if args.only not in name:
            continue
        runners = {"ours": own} | ({} if args.no_peers else peers)
        runs = {who: [] for who in runners}
        for _ in range(args.repeats):
            for who, (steps, settings) in runners.items():
                runs[who].append(measure(who, algorithm, steps, settings | device))
        best = {who: min(each for _, each in results) for who, results in runs.items()}
        cells = [
            f"{who} {best[who]:.3g} [{runs[who][0][0]:.0f} s]"
            + (f" = {best[who] / best['ours']:.2f}x" if who != "ours" else "")
            for who in runners
        ]
        print(f"{name:30} {'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
