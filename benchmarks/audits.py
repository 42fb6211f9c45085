"""How often `audit` is right: on the corpus, after retraining, and beside the exact solver.

    python benchmarks/audits.py [--parts audit label retrain solver] [--only TEXT ...] [--keep FILE]

It needs the `box2d` and `mujoco` extras. Each job has a core of its own.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
from reward_corpus import CORPUS, GROUNDS, SOLVABLE

from rl_lightning import PPO, quiet
from rl_lightning.rewards import Reward
from rl_lightning.study import audit

PARTS = ("audit", "solver", "label", "retrain")
SEEDS = 3  # of training


def audited(*args, **settings):
    start = time.perf_counter()
    result = audit(*args, progress=False, **settings)
    names = ("status", "culprit", "safe_weights", "trained_weight")
    found = {name: getattr(result, name) for name in names}
    return found | {"seconds": time.perf_counter() - start, "text": str(result)}


def trained(ground, rewards, seed, **settings):
    """The last policies' true returns: several seeds for each reward, all in one population."""
    env, true_reward, _, steps, _ = GROUNDS[ground]
    reward = Reward.per_seed([reward for reward in rewards for _ in range(SEEDS)])
    settings |= {"total_steps": steps, "eval_every": 0, "seed": seed + 100}
    agent = PPO(env, reward=reward, true_reward=true_reward, seeds=reward.seeds, **settings)
    with quiet.libraries():
        quiet.trainer().fit(agent)
    return agent.score(20).mean(1).reshape(-1, SEEDS).tolist()


def key(part, ground, reward):
    return f"{part}: {ground}: {reward}"


def run(part, subject, seed, known):
    """Results by key. The subject is a place in a list of rewards, or an env's name."""
    if part == "solver":
        env, reward = SOLVABLE[subject]
        both = [audited(env, reward, solver=solver, seed=seed) for solver in (True, False)]
        return {key(part, env, reward): both}
    if part == "audit":
        ground, reward, *_ = CORPUS[subject]
        return {
            key(part, ground, reward): audited(
                GROUNDS[ground].env, reward, GROUNDS[ground].true_reward, seed=seed
            )
        }
    rewards = {}
    for entry in CORPUS:
        found, own = known.get(key("audit", *entry[:2]), {}), key(part, *entry[:2])
        if entry.ground != subject or own in known:
            continue
        if part == "label":
            rewards[own] = entry.reward
        elif found.get("safe_weights"):
            weight = found["trained_weight"] or np.mean(found["safe_weights"])
            rewards[own] = entry.reward.reweighted(found["culprit"], weight)
    own = {"gamma": GROUNDS[subject].gamma} if part == "label" else {}
    return dict(zip(rewards, trained(subject, rewards.values(), seed, **own))) if rewards else {}


def jobs(part, only, known):
    if part in ("label", "retrain"):
        return [ground for ground in GROUNDS if any(text in ground for text in only)]
    keys = [key(part, *entry[:2]) for entry in (CORPUS if part == "audit" else SOLVABLE)]
    return [i for i, own in enumerate(keys) if own not in known and any(x in own for x in only)]


def finding(found):
    if not found:
        return "not run"
    blamed = f", `{found['culprit']}`" if found["culprit"] else ""
    safe = f", safe from {found['safe_weights'][1]:g}" if found["safe_weights"] else ""
    trained = f", trained with {found['trained_weight']:g}" if found["trained_weight"] else ""
    return found["status"] + blamed + safe + trained


def scores(returns, level):
    if not returns:
        return ""
    each = ", ".join(f"{x:.3g}" if abs(x) < 100 else f"{x:,.0f}" for x in sorted(returns))
    return f"{'does it' if np.median(returns) >= level else 'fails'} ({each})"


def report(known):
    print(
        "| Env | Reward | Fault | Trained on | Audit | Seconds | Retrained |",
        "|---" * 7 + "|",
        sep="\n",
    )
    named = accused = 0
    for ground, reward, fault, culprit in CORPUS:
        found, label, again = (
            known.get(key(x, ground, reward)) for x in ("audit", "label", "retrain")
        )
        level, seconds = GROUNDS[ground].level, f"{found['seconds']:.0f}" if found else ""
        cells = [ground, f"`{reward}`", fault or "none", scores(label, level), finding(found)]
        print(f"| {' | '.join([*cells, seconds, scores(again, level)])} |")
        if found and found["status"] == "exploited":
            named += found["culprit"] == culprit and bool(fault)
            accused += not fault
    print(f"\nFaulty rewards with their culprit named: {named}. Sound ones accused: {accused}.\n")
    print("| Env | Reward | The solver | The search |", "|---" * 4 + "|", sep="\n")
    for env, reward in SOLVABLE:
        both = known.get(key("solver", env, reward), [None, None])
        print(f"| {' | '.join([env, f'`{reward}`', *map(finding, both)])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", default=[""], help="envs or terms, such as Hopper")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a file of finished jobs, to go on from")
    args = parser.parse_args()
    known = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for part in args.parts:
            subjects = jobs(part, args.only, known)
            for job in as_completed(
                [pool.submit(run, part, x, args.seed, known) for x in subjects]
            ):
                known = known | job.result()
                if args.keep:
                    args.keep.write_text(json.dumps(known, indent=1))
    report(known)


if __name__ == "__main__":
    main()
