"""Measure what docs/results.md reports, on seeds from 0. Recipes were tuned on seeds from 1000.

python benchmarks/results.py [recipes] [alone] [timed] [verdicts] [defaults] [sources]

JOBS is how many run side by side, and FLAGS go to every run, as in FLAGS="--accelerator gpu".
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
FLAGS = os.environ.get("FLAGS", "").split()
FULL = "--stop_when_solved false"
TUNED = "dqn_cartpole dqn_mountain_car dqn_acrobot dqn_pendulum sac_pendulum sac_mountain_car"
TUNED += " ppo_cartpole ppo_lunar_lander"
FIRST_SEED = {"sac_pendulum": 100}  # its reward was chosen after a look at the seeds from 0
# The env's reward alone or, where a recipe has that already, an engineered one.
OTHER_REWARD = dict.fromkeys(TUNED.split()[:6], "env") | {"ppo_cartpole": "env+pole_potential"}
DEFAULTS = [  # beside those of no_settings.py
    *(f"{algorithm} CartPole-v1" for algorithm in ("reinforce", "a2c", "ppo", "qrdqn")),
    *("ppo Acrobot-v1", "ppo FrozenLake-v1", "dqn FrozenLake-v1"),
    *("sac Pendulum-v1", "td3 Pendulum-v1"),
]
VERDICTS = [  # what is run, its threshold, and how many seeds it trains at once
    ("dqn_pendulum", -170, 1),
    ("dqn Pendulum-v1", -170, 1),
    ("dqn MountainCar-v0", -110, 48),
    ("dqn Acrobot-v1", -100, 48),
    ("dqn CartPole-v1", 475, 48),
]


def run(what, flags, rescore=0):
    """A script's or `train`'s summary, its episodes, and the seconds that its process took."""
    script = EXPERIMENTS / f"{what}.py"
    command = [script] if script.exists() else ["-m", "rl_lightning", "train", *what.split()]
    with tempfile.TemporaryDirectory() as logs:
        start = time.perf_counter()
        command = [sys.executable, *command, *flags.split(), *FLAGS, "--log_dir", logs]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # runs go side by side
        subprocess.run(command, check=True, capture_output=True, cwd=EXPERIMENTS, env=one_thread)
        seconds, (folder,) = time.perf_counter() - start, Path(logs).glob("*/version_0")
        episodes = np.genfromtxt(folder / "episodes.csv", delimiter=",", names=True)
        summary = json.loads((folder / "summary.json").read_text())
        if rescore:  # on starts that the run never played
            flags = f"--episodes {rescore} --seed 900000000".split()
            command = [sys.executable, "-m", "rl_lightning", "evaluate", folder, *flags]
            said = subprocess.check_output(command, text=True, env=one_thread)
            summary["rescored"] = [float(x) for x in re.findall(r"true return (\S+)", said)]
        return summary, episodes, seconds


def spread(values, form=",.0f"):
    return f"{np.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def solving(what, flags):
    summary = run(what, f"{flags} --media false")[0]
    steps = [n or np.inf for n in summary["solved_at"]]
    solved = f"{np.isfinite(steps).sum()}/{len(steps)} solved at {spread(steps)}"
    return f"{what} {flags}: {solved}, return {spread(summary['eval_return'], '.2f')}"


def timed(name, seeds):
    """As a user runs it: one seed, stopping when solved. The Pendulum also makes its GIFs."""
    first, media = FIRST_SEED.get(name, 0), name == "dqn_pendulum"
    runs = [run(name, f"--seed {first + i} --media {media}") for i in range(seeds)]
    columns = {
        "solved at": [summary["solved_at"][0] or np.inf for summary, *_ in runs],
        "return": [summary["eval_return"][0] for summary, *_ in runs],
        "train_seconds": [summary["train_seconds"] for summary, *_ in runs],
        "process seconds": [seconds for *_, seconds in runs],
    }
    return f"{name}, {seeds} runs: " + ", ".join(
        f"{k} {spread(v, '.1f')}" for k, v in columns.items()
    )


def verdicts(what, threshold, together):
    """How many of 48 seeds are called solved, and how many of those are below the threshold."""
    flags, episodes = f"--seeds {together} --media false", 2_000 if together == 1 else 500
    runs = [run(what, f"{flags} --seed {n}", episodes)[0] for n in range(2_000, 2_048, together)]
    solved = [(n, x) for s in runs for n, x in zip(s["solved_at"], s["rescored"]) if n]
    steps, returns = zip(*solved)
    false = sum(x < threshold for x in returns)
    result = f"{len(solved)} solved at {spread(steps)}, {false} falsely"
    return f"{what}: {result}, return {spread(returns, '.1f')}"


def by_seed(episodes, column, count):
    return np.array(
        [episodes[column][episodes["seed"] == s][:count] for s in np.unique(episodes["seed"])]
    )


def lecture():
    runs = [run("reinforce_cartpole", f"--seed {seed} --media false")[1] for seed in range(5)]
    means = [episodes["return_"][400:].mean() for episodes in runs]  # as NumPy renames it
    highest = max(episodes["return_"].max() for episodes in runs)
    return f"lecture, episodes 401-500: {np.round(means)}, highest {highest}"


def article(task, reward):
    flags = f"--config configs/article_{task}.yaml --reward {reward} --seeds 10 --media false"
    episodes = run(f"dqn_{task}", flags)[1]
    if task == "pendulum":
        upright = by_seed(episodes, "steps_upright", 200)
        near = [spread(upright[:, a:b].mean(1)) for a, b in ((3, 8), (35, 45), (190, 200))]
        return f"article {task} {reward}: steps upright near episodes 6, 40, 200: {near}"
    lengths = by_seed(episodes, "length", 50 if task == "cartpole" else 60)
    success = lengths == 200 if task == "cartpole" else lengths < 200
    first = np.where(success.any(1), success.argmax(1) + 1, np.inf)
    late = spread(lengths[:, -10:].mean(1))
    return f"article {task} {reward}: {success.any(1).sum()}/10, first {spread(first)}, late {late}"


ARTICLE = {"pendulum": "swing_up", "cartpole": "pole_angle", "mountain_car": "car_energy"}
SECTIONS = {
    "recipes": [
        (solving, name, f"--seeds 16 --seed {FIRST_SEED.get(name, 0)} {FULL}")
        for name in TUNED.split()[::-1]
    ],
    "alone": [
        (solving, name, f"--seeds 16 --reward {r} --compile true")
        for name, r in OTHER_REWARD.items()
    ],
    "verdicts": [(verdicts, *row) for row in VERDICTS],
    "defaults": [(solving, what, f"--config {os.devnull} --seeds 4") for what in DEFAULTS],
    "timed": [(timed, name, 10 if name == "dqn_pendulum" else 3) for name in TUNED.split()[:5]],
    "sources": [(lecture,), *((article, t, r) for t, own in ARTICLE.items() for r in (own, "env"))],
}

if __name__ == "__main__":
    chosen = [word.partition(":") for word in sys.argv[1:] or SECTIONS]  # `section:text` filters
    jobs = [job for name, _, text in chosen for job in SECTIONS[name] if text in str(job[1:])]
    with ThreadPoolExecutor(int(os.environ.get("JOBS", 2))) as pool:
        for future in [pool.submit(lambda f, *a: print(f(*a), flush=True), *job) for job in jobs]:
            future.result()
