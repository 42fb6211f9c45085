"""Replay keeps each frame once, and gives back exactly what was played."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from support import REPLAY, Sampler, fit, gap, resumed

from rl_lightning import DQN
from rl_lightning.data import frames

SCREEN = Box(0, 255, (16, 16), np.uint8)
SETTINGS = REPLAY | {"total_steps": 320, "buffer_size": 100, "max_episode_steps": 7}
SETTINGS |= {"encoder": torch.nn.AvgPool2d(8), "updates_per_block": 1}  # which are quick


def stacked(space=SCREEN, **how):
    return lambda: FrameStackObservation(Sampler(space, Discrete(2)), 3, **how)


def reordered():
    env = stacked()()
    return TransformObservation(env, lambda obs: obs[::-1], env.observation_space)


@pytest.mark.parametrize(("seeds", "num_envs"), [(1, 1), (2, 4)])
@pytest.mark.parametrize(
    "source",
    [
        stacked(),
        stacked(padding_type="zero"),
        stacked(Dict(a=Box(-1, 1, (2,)), screen=SCREEN, z=Box(-1, 1, (1,)))),
        lambda: Sampler(SCREEN, Discrete(2)),
        reordered,
    ],
    ids=["padded by repeats", "by zeros", "in a Dict", "not stacked", "no longer a stack"],
)
def test_samples_are_those_of_a_replay_that_keeps_all(source, seeds, num_envs, monkeypatch):
    def sampled():
        replay = fit(DQN(source, seeds=seeds, num_envs=num_envs, **SETTINGS)).session.dataset.replay
        torch.manual_seed(0)
        return replay, replay.sample(2, 256)[0]

    once, ours = sampled()
    monkeypatch.setattr(frames, "parts_of", lambda task: [])
    whole, theirs = sampled()
    assert once.frames and not whole.frames
    assert all(map(torch.equal, ours, theirs))


def test_heads_are_used_again():
    agent = fit(DQN(stacked(), **SETTINGS | {"total_steps": 1_600, "learning_starts": 1_590}))
    assert len(agent.session.dataset.replay.frames[0].heads) < 60  # of over 300 episodes


def test_a_run_resumes_and_goes_on_exactly():
    def build(**changes):
        return DQN(stacked(), **SETTINGS | {"prioritized": True, "lr_decay_steps": None} | changes)

    whole = fit(build())
    assert gap(whole, resumed(build, blocks=5)) == 0
    first = fit(build(total_steps=160))
    first.total_steps = 320
    assert gap(whole, fit(first)) == 0


def test_a_million_atari_steps_take_under_8_gb():
    def atari():
        screen = Box(0, 255, (84, 84), np.uint8)
        return FrameStackObservation(Sampler(screen, Discrete(2)), 4)

    agent = fit(DQN(atari, **SETTINGS | {"total_steps": 32, "buffer_size": 1_000}))
    replay = agent.session.dataset.replay
    size = sum(x.nbytes for x in (*replay.rows, *replay.frames[0].rows))
    assert 84 * 84 < size / 1_000 < 7_200
    assert agent.memory_needed().frame_bytes < 7_200


def test_small_stacks_stay_whole_and_compile():
    agent = DQN(lambda: FrameStackObservation(gym.make("CartPole-v1"), 4))
    assert not frames.parts_of(agent.task) and not agent.pictures
