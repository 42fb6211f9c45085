"""Steps are stored raw, in named columns, and scaled on the way out."""

import copy
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from lightning import Callback
from support import After, Sampler, both_ways, fit, gap, make, needs_compiler, scripted, stored

from rl_lightning.envs.layout import Column, Layout
from rl_lightning.types import UsageError

KINDS = [(t, t) for t in (torch.uint8, torch.float32, torch.float64)]
KINDS += [(torch.bool, torch.float32), (torch.long, torch.float32), (torch.bool, torch.uint8)]


@pytest.mark.parametrize("seed", range(20))
def test_any_columns_come_back_as_they_went_in(seed):
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    columns = {
        f"c{i}": Column(tuple(rng.choices([1, 2, 3], k=rng.randint(0, 2))), *rng.choice(KINDS))
        for i in range(rng.randint(1, 6))
    }
    values = {
        k: (200 * torch.rand(5, *c.shape).double() - 1).relu().to(c.dtype)
        for k, c in columns.items()
    }
    layout, index = Layout(**columns), torch.randint(5, (2, 3))
    rows = layout.pack(**values)
    assert [(x.shape, x.dtype) for x in rows] == [(x.shape, x.dtype) for x in layout.zeros(5)]
    assert sum(x.nbytes for x in rows) == 5 * layout.step_bytes
    for name, value in values.items():
        torch.testing.assert_close(layout.read(rows, name), value, rtol=0, atol=0)
        torch.testing.assert_close(layout.take(rows, name, index), value[index], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), torch.uint8),
        (spaces.Tuple([spaces.Discrete(300), spaces.MultiBinary(2)]), torch.uint8),
        (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-90, 90, (2,))), torch.float32),
        (spaces.Box(1.7e9, 1.7e9 + 1, (1,), np.float64), torch.float64),
        (spaces.Box(2**40, 2**40 + 9, (1,), np.int64), torch.float64),
    ],
)
@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE"])
def test_observations_keep_their_dtype_and_value_until_they_are_scaled(name, space, dtype):
    class Noting(gym.ObservationWrapper):
        def observation(self, obs):
            seen.add(tuple(spaces.flatten(space, obs).tolist()))
            return obs

    class Look(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            assert block.obs.dtype == torch.float32

    def env():
        return Noting(Sampler(copy.deepcopy(space), spaces.Discrete(2)))

    def build(**more):
        scaling = {"obs_scale": [2.0**41] * spaces.flatdim(space)} if dtype == torch.float64 else {}
        return make(name, env=env, total_steps=96, max_episode_steps=30, **scaling | more)

    seen = set()
    agent = both_ways(build, Look)
    assert not agent.session.engine.refused
    fit(build(), max_steps=2).trainer.save_checkpoint("half.ckpt")
    assert gap(fit(build(), resume="half.ckpt"), fit(build())) == 0
    obs = space.sample()
    assert agent.export()(
        torch.tensor(obs if isinstance(space, spaces.Box) else spaces.flatten(space, obs))
    ) == agent.predict(obs)
    if name == "DQN":
        kept = stored(agent).next_obs
        assert kept.dtype == dtype and set(map(tuple, kept.tolist())) <= seen


def test_a_new_ring_holds_nothing_of_an_earlier_one():
    """A compiled call is judged by what it changed, so leftovers could make it look wrong."""
    layout = Layout(reward=Column())
    for _ in range(20):
        (ring,) = layout.zeros(3, 100)
        assert not ring.any()
        ring.fill_(1)


def test_replay_is_scaled_by_the_scaling_of_the_moment():
    class Look(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            seen.append(block.obs.unique().tolist())

    seen, env = [], scripted(lambda *_: {"obs": 8, "truncated": True})
    agent = make("DQN", env=env, obs_scale=[2], obs_centre=[-8], total_steps=64)
    fit(agent, Look(), After(1, lambda agent: agent.obs_scaling.scale.fill_(8)))
    assert seen == [[4], [1]] and set(stored(agent).obs.flatten().tolist()) == {0}


@pytest.mark.parametrize("value", [0.5, -1, 256])
def test_a_value_that_bytes_cant_hold_is_refused(value):
    def env():
        inner = gym.wrappers.TimeLimit(Sampler(spaces.Discrete(2), spaces.Discrete(2)), 9)
        space = spaces.Box(0, 255, (1,), np.uint8)
        return gym.wrappers.TransformObservation(inner, lambda _: np.array([value]), space)

    with pytest.raises(UsageError, match=f"env, at step 0.*it holds {value}"):
        fit(make("DQN", env=env, total_steps=32))


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_the_compiler_takes_every_stored_dtype(dtype):
    def build(compile):
        def env():
            return Sampler(
                spaces.Dict(a=spaces.Box(0, 9, (5,), dtype), b=spaces.Discrete(3)),
                spaces.Discrete(2),
            )

        return fit(
            make("DQN", env=env, seeds=2, total_steps=128, max_episode_steps=9, compile=compile)
        )

    compiled = build(True)
    assert gap(compiled, build(False)) < 1e-4 and not compiled.session.engine.refused
