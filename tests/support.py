"""What many tests need: a quiet Trainer, and tiny envs with known answers."""

import math
import shutil
from html.parser import HTMLParser

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning import Callback
from users_envs import Walk

from rl_lightning import A2C, DQN, PPO, PQN, QRDQN, REINFORCE, SAC, TD3, CrossQ, quiet
from rl_lightning.engine.compiler.accelerate import without_compiler

CLOSE = 2e-5
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")

SMALL = {"hidden_sizes": [16], "eval_every": 0, "compile": False}
REPLAY = SMALL | {"learning_starts": 32, "batch_size": 16, "updates_per_block": 4}
ROLLOUT = SMALL | {"num_envs": 2, "rollout_steps": 16}

PLAIN = {"layer_norm": False, "dueling": False}  # so that `q[2]` gives the Q-values

EVERY_ALGORITHM = {
    "DQN": (DQN, "CartPole-v1", REPLAY | PLAIN | {"target_sync": 50, "epsilon_steps": 200}),
    "QRDQN": (
        QRDQN,
        "Pendulum-v1",
        REPLAY | {"action_bins": 5, "prioritized": True, "dueling": True, "reward": "swing_up"},
    ),
    "SAC": (SAC, "Pendulum-v1", REPLAY | {"n_step": 3, "lr_decay_steps": 500}),
    "TD3": (TD3, "MountainCarContinuous-v0", REPLAY | {"updates_per_block": 3}),
    "PPO": (PPO, "Acrobot-v1", ROLLOUT | {"epochs": 2}),
    "A2C": (A2C, "Pendulum-v1", ROLLOUT),
    "REINFORCE": (REINFORCE, "CartPole-v1", SMALL),
    "PQN": (PQN, "CartPole-v1", ROLLOUT | {"epochs": 2}),
    # Before a normalisation, the bias of a ReLU that is always on has only rounding for a gradient.
    "CrossQ": (CrossQ, "Pendulum-v1", REPLAY | {"activation": "tanh"}),
}


def make(name, **changes):
    cls, env, settings = EVERY_ALGORITHM[name]
    return cls(**{"env": env} | settings | changes)


def trainer(**options):
    return quiet.trainer(**options)


def fit(agent, *callbacks, resume=None, **options):
    trainer(callbacks=list(callbacks), **options).fit(agent, ckpt_path=resume)
    return agent


def gap(first, second, learnt_only=False):
    """The largest difference between two agents' weights; relative, for those above 1."""
    played = tuple(first.equipment) if learnt_only else ()
    own = (
        [x for k, x in a.state_dict().items() if not k.startswith(played)] for a in (first, second)
    )
    pairs = zip(*own, strict=True)
    return float(
        torch.stack([((a - b).abs() / a.abs().clamp(min=1)).max() for a, b in pairs]).max()
    )


def both_ways(build, *callbacks):
    """The agent that ran its traces, having checked it against one that ran eagerly."""
    eager = fit(build(compile=False), *(make_callback() for make_callback in callbacks))
    with without_compiler():
        traced = fit(build(compile=True), *(make_callback() for make_callback in callbacks))
    assert gap(eager, traced) < CLOSE
    return traced


def in_units(env_id, factors, reward_factor, taken):
    class Converted(gym.Wrapper):
        def reset(self, **options):
            obs, info = self.env.reset(**options)
            return obs * factors[: len(obs)], info

        def step(self, action):
            taken.append(np.array(action).tolist())
            obs, reward, *rest = self.env.step(action)
            return obs * factors[: len(obs)], reward * reward_factor, *rest

    return lambda: Converted(gym.make(env_id))


class After(Callback):
    """Calls `change(agent)` once, after so many blocks."""

    def __init__(self, blocks, change):
        self.blocks, self.change = blocks, change

    def on_train_batch_end(self, trainer, agent, *_):
        if trainer.global_step == self.blocks:
            self.change(agent)


def stored(agent):
    """Every transition in an agent's replay buffer, for its first seed, oldest first."""
    replay = agent.session.dataset.replay
    rows = tuple(ring[0, : replay.added] for ring in replay.rows)
    return replay.layout.transitions(rows)._replace(reward=replay.layout.read(rows, "paid"))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data


class Scripted(gym.Env):
    """Its observation is the step's number, and `script(step, action)` gives the rest."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, script):
        self.script = script

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        result = {"obs": self.t, "reward": 0.0, "terminated": False, "truncated": False}
        obs, reward, terminated, truncated = (result | self.script(self.t, action)).values()
        return np.array([obs], np.float32), reward, terminated, truncated, {}


def scripted(script):
    return lambda: gym.wrappers.TimeLimit(Scripted(script), 100)


class Sampler(gym.Env):
    """Observes samples of one space, and insists on actions from another."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.1, False, {}


class MellowDQN(DQN):
    def __init__(self, env, omega: float = 5.0, **kwargs):
        super().__init__(env, **kwargs)
        self.omega = omega

    def next_value(self, batch):
        q = self.q_target(batch.next_obs)
        return ((self.omega * q).logsumexp(-1) - math.log(q.shape[-1])) / self.omega


def on_walk(name, env=None, **changes):
    """An agent of this algorithm on `Walk` or a subclass, with actions of a kind that it takes."""
    cls, _, settings = EVERY_ALGORITHM[name]
    own = {k: x for k, x in settings.items() if k not in ("reward", "action_bins")}
    own |= {"max_episode_steps": 20, "total_steps": 128}
    own |= {"env_kwargs": {"continuous": True}} if name in ("SAC", "TD3", "CrossQ") else {}
    return cls(env or Walk, **own | changes)


def resumed(build, blocks=2):
    """An agent that was stopped after so many blocks, and then resumed by another."""
    fit(build(), max_steps=blocks).trainer.save_checkpoint("half.ckpt")
    return fit(build(), resume="half.ckpt")
