"""`tune` beside Optuna with Stable-Baselines3, and how often it claims a gain that isn't there.

    python benchmarks/tuning.py speed
    python benchmarks/tuning.py false_gains [--searches 100]

It needs the `tune` and `peers` extras, and a quiet machine.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

import gymnasium as gym
import numpy as np
from workloads import SETTINGS

STEPS, SEEDS, EVALUATIONS, EPISODES, CONFIRM_SEEDS = 10_000, 3, 10, 4, 10
SPACE = {"lr": (1e-4, 1e-2), "gamma": (0.9, 0.999), "epsilon_end": (0.01, 0.3), "tau": (0.1, 1.0)}
IN_SB3 = {"lr": "learning_rate", "epsilon_end": "exploration_final_eps"}
ENV = "CartPole-v1"
WORK = {"`tune`, tensor env": (False, 96), "`tune`, Gymnasium env": (True, 48)}  # and the trials


def ours(as_gymnasium, trials, cores):
    """No trial is dropped, so that each is the same work. The compiler's cache starts empty."""
    from rl_lightning.study import tune

    env = (lambda: gym.Wrapper(gym.make(ENV))) if as_gymnasium else ENV
    settings = {k: x for k, x in SETTINGS["DQN"].items() if k != "env"}
    settings |= {"epsilon_steps": STEPS // 10, "trial_episodes": EPISODES, "total_steps": STEPS}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"
        own = {"trials": trials, "seeds": SEEDS, "prune": False, "workers": cores}
        result = tune("dqn", env, SPACE, log_dir=folder, progress=False, **own, **settings)
        seconds = json.loads(Path(folder, "search.json").read_bytes())["ended"][-1]
    return trials * SEEDS, seconds, result.tuned


def sb3_run(env_id, point, seed, final_episodes=0):
    """The mean of the last two evaluations, or else the final return."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    settings = {"batch_size": 64, "buffer_size": 10_240, "learning_starts": 64, "train_freq": 32}
    settings |= {"gradient_steps": 32, "target_update_interval": 128}
    settings |= {IN_SB3.get(name, name): value for name, value in point.items()}
    model = DQN("MlpPolicy", env_id, seed=seed, device="cpu", **settings)
    if final_episodes:
        envs = make_vec_env(env_id, final_episodes, seed=0)
        return evaluate_policy(model.learn(STEPS), envs, final_episodes)[0]
    with tempfile.TemporaryDirectory() as folder:
        envs, every = make_vec_env(env_id, EPISODES, seed=10**6), STEPS // EVALUATIONS
        watch = EvalCallback(envs, None, None, EPISODES, every, folder, verbose=0)
        model.learn(STEPS, watch)
    return float(np.mean(watch.evaluations_results[-2:]))


def sb3_trial(env_id, point, number):
    return np.mean([sb3_run(env_id, point, 1_000 + SEEDS * number + i) for i in range(SEEDS)])


def sb3(env_id, seconds, cores):
    """Trials that begin within `seconds` finish, and count."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    kinds = {k: optuna.distributions.FloatDistribution(*x, log=True) for k, x in SPACE.items()}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    began, running, ends = time.perf_counter(), {}, []
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        while True:
            while len(running) < cores and time.perf_counter() < began + seconds:
                trial = study.ask(kinds)
                running[pool.submit(sb3_trial, env_id, trial.params, trial.number)] = trial
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                study.tell(running.pop(future), future.result())
                ends.append(time.perf_counter() - began)
        jobs = [
            pool.submit(sb3_run, env_id, study.best_params, i, 100) for i in range(CONFIRM_SEEDS)
        ]
        return len(ends) * SEEDS, np.mean(ends[-cores:]), [job.result() for job in jobs]


def speed(cores):
    """SB3 gets as long as the slower of our two searches."""
    rows = {name: ours(*work, cores) for name, work in WORK.items()}
    rows["Optuna with SB3"] = sb3(ENV, max(seconds for _, seconds, _ in rows.values()), cores)
    print("| | Trial-seeds | Seconds | An hour | Confirmed return |", "|---" * 5 + "|", sep="\n")
    for name, (count, seconds, finals) in rows.items():
        confirmed = f"{np.median(finals):.0f} ({min(finals):.0f} to {max(finals):.0f})"
        print(f"| {name} | {count} | {seconds:.0f} | {3600 * count / seconds:,.0f} | {confirmed} |")


def false_gains(searches, cores):
    """The searched setting does nothing, and runs are so short that seeds differ widely."""
    from rl_lightning import A2C
    from rl_lightning.study import tune
    from rl_lightning.study.executors import LocalProcesses

    class Placebo(A2C):
        def __init__(self, env, charm: float = 0.0, **kwargs):
            super().__init__(env, **kwargs)

    settings = {"trials": 8, "total_steps": 640, "max_episode_steps": 30, "compile": False}
    claims = 0
    with LocalProcesses(cores) as pool:
        for seed in range(searches):
            search = (Placebo, "Pendulum-v1", {"charm": (0, 1)})
            claims += tune(*search, seed=seed, executor=pool, progress=False, **settings).improved
            print(f"\r{claims} gains claimed in {seed + 1} searches", end="", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "false_gains"])
    parser.add_argument("--searches", type=int, default=100)
    parser.add_argument("--cores", type=int, default=2)
    args = parser.parse_args()
    speed(args.cores) if args.part == "speed" else false_gains(args.searches, args.cores)
