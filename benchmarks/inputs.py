"""Images, stacked frames, goals, PQN and CrossQ: what they learn, and Pong's speed beside SB3's.

    python benchmarks/inputs.py learning [--only WORD ...] [--seeds 0 1 2 3]
    python benchmarks/inputs.py speed

It needs the `atari`, `minatar`, `mujoco` and `peers` extras, and `speed` a quiet machine.
"""

import argparse
import re
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from lightning import Callback

from rl_lightning import DQN, PPO, PQN, SAC, CrossQ, quiet

ROOT = Path(__file__).parents[1]
BITS, REACH = (f"{ROOT}/examples/goals.py:{name}" for name in ("bits", "reach"))
DIVE = f"{ROOT}/examples/deep_sea.py:dive"
SUCCESS = {"true_reward": "success"}
DIVING = SUCCESS | {"hold_steps": 1, "epsilon_end": 0.15, "updates_per_block": 16}


def without_velocities():
    positions = gym.spaces.Box(-np.inf, np.inf, (2,))
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], positions)
    return gym.wrappers.FrameStackObservation(env, 4)


def rnd(*args, **kwargs):
    """The manual's example, as it stands there."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/new-algorithms.md").read_text(), re.S)
    exec(next(code for code in blocks if "class RND" in code), names := {"__name__": "rnd"})
    return names["RND"](*args, **kwargs)


WORK = {
    "PPO, CartPole without velocities": (PPO, without_velocities, 30_000, {}),
    "DQN, 15 bits, hindsight": (DQN, BITS, 12_000, SUCCESS | {"hindsight": True}),
    "DQN, 15 bits, plain": (DQN, BITS, 12_000, SUCCESS),
    "SAC, reach, hindsight": (SAC, REACH, 10_000, SUCCESS | {"hindsight": True}),
    "SAC, reach, plain": (SAC, REACH, 10_000, SUCCESS),
    "RND, Deep Sea": (rnd, DIVE, 8_000, DIVING),
    "DQN, Deep Sea": (DQN, DIVE, 8_000, DIVING),
    "PQN, Breakout": (PQN, "MinAtar/Breakout-v1", 2_000_000, {}),
    "PPO, Breakout": (PPO, "MinAtar/Breakout-v1", 2_000_000, {}),
    "CrossQ, Hopper": (CrossQ, "Hopper-v5", 100_000, {}),
    "CrossQ, HalfCheetah": (CrossQ, "HalfCheetah-v5", 100_000, {}),
    "DQN, Pong": (DQN, "ALE/Pong-v5", 1_000_000, {}),
}


def learning(only, seeds, steps):
    """The last policy's true return, over 100 episodes (10 of Pong)."""
    for name, (algorithm, env, budget, settings) in WORK.items():
        for seed in seeds if not only or any(word in name for word in only) else ():
            agent = algorithm(env, total_steps=steps or budget, seed=seed, eval_every=0, **settings)
            quiet.trainer(accelerator="cpu").fit(agent)
            score = agent.score(10 if "Pong" in name else 100).mean()
            took = f"{agent.env_steps:,} steps, {agent.session.train_seconds:.0f} s"
            print(f"{name}, seed {seed}: {score:.4g} ({took})", flush=True)


class Clock(Callback):
    def __init__(self, start):
        self.start, self.marks = start, []

    def on_train_batch_end(self, trainer, agent, *_):
        if agent.env_steps >= self.start:
            self.marks.append((time.perf_counter(), agent.env_steps))

    @property
    def step_seconds(self):
        seconds, steps = np.subtract(self.marks[-1], self.marks[0])
        return seconds / steps


def speed():
    """The same convolutions, batches and updates a step. Each library has its own preprocessing."""
    import ale_py
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gym.register_envs(ale_py)
    plain = {"double": False, "dueling": False, "layer_norm": False, "n_step": 1}
    replay = {"buffer_size": 10_000, "learning_starts": 100, "batch_size": 32}
    for cls, ours, peer, theirs, envs, start, steps in (
        (PPO, {}, sb3.PPO, {"n_steps": 128, "n_epochs": 4, "batch_size": 256}, 8, 1_024, 2_048),
        (DQN, plain | replay, sb3.DQN, replay | {"train_freq": 4}, 1, 192, 640),
    ):
        agent = cls("ALE/Pong-v5", total_steps=start + steps, eval_every=0, **ours)
        quiet.trainer(accelerator="cpu", callbacks=[clock := Clock(start)]).fit(agent)
        env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", envs), 4)
        model = peer("CnnPolicy", env, device="cpu", **theirs).learn(start)
        began = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        own, other = 1e6 * clock.step_seconds, 1e6 * (time.perf_counter() - began) / steps
        print(f"{cls.__name__}: {own:,.0f} us a step; SB3 {other:,.0f}; {other / own:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["learning", "speed"])
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3])
    parser.add_argument("--steps", type=int, help="in place of each one's budget")
    args = parser.parse_args()
    with quiet.libraries():
        speed() if args.part == "speed" else learning(args.only, args.seeds, args.steps)
