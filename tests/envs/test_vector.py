import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import EVERY_ALGORITHM, both_ways, fit, gap, make, on_walk, resumed, stored
from users_envs import Pick, Walk, plain_loop

from rl_lightning import DQN, load
from rl_lightning.callbacks import RecordGif
from rl_lightning.types import UsageError


def vector_of(cls, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv):
    def vector(num_envs, **kwargs):
        return kind([functools.partial(cls, **kwargs)] * num_envs, autoreset_mode=mode)

    return vector


class Native(gym.vector.VectorEnv):
    """It does its own batching, as far as anyone can tell, and resets only all at once."""

    def __init__(self, num_envs, mode=AutoresetMode.NEXT_STEP):
        self.hidden = vector_of(Walk, mode)(num_envs)
        for name in ("num_envs", "metadata", "single_observation_space", "single_action_space"):
            setattr(self, name, getattr(self.hidden, name))
        self.step = self.hidden.step

    def reset(self, *, seed=None, options=None):
        return self.hidden.reset(seed=seed)


POOLS = {mode.name: vector_of(Walk, mode) for mode in AutoresetMode} | {
    "async": vector_of(Walk, kind=AsyncVectorEnv),
    "wrapped": lambda n: gym.wrappers.vector.RecordEpisodeStatistics(vector_of(Walk)(n)),
    "native": Native,
    "native, same step": functools.partial(Native, mode=AutoresetMode.SAME_STEP),
}


@pytest.mark.parametrize("pool", POOLS)
def test_every_stored_step_is_real_and_none_is_missing(pool):
    settings = {"num_envs": 4, "seeds": 2, "total_steps": 320, "n_step": 1}
    agent = fit(on_walk("DQN", POOLS[pool], reward="env + info.length", **settings))
    t = stored(agent)
    assert len(t.obs) == 320 and torch.equal(t.next_obs, t.obs + torch.tensor([1, 0, 0]))
    assert torch.equal(t.terminated, t.next_obs[:, 0] == t.obs[:, 1])
    assert torch.allclose(t.reward, t.obs[:, 2] + t.action + t.terminated * t.obs[:, 1])
    assert torch.equal(t.obs[4:, 0], t.next_obs[:-4, 0] * ~t.terminated[:-4])
    table = agent.session.episodes.table()
    np.testing.assert_array_equal(table["success"], table["length"] > 5)
    one = agent.member(1)
    np.testing.assert_allclose(one.score(3)[0], plain_loop(Walk(), one, 3), rtol=1e-5)


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_a_vector_trains_the_very_agent_that_single_envs_do(name):
    settings = {"num_envs": 2, "seeds": 2, "max_episode_steps": 6}
    vector = both_ways(lambda **how: on_walk(name, vector_of(Walk), **settings | how))
    assert gap(vector, fit(on_walk(name, **settings))) < 1e-4


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("by_method", [False, True])
def test_masks_are_obeyed(mode, by_method):
    agent = on_walk("PPO", vector_of(Pick, mode), env_kwargs={"by_method": by_method})
    fit(agent, gifs := RecordGif("versus_random"))
    assert agent.task.mask_size == 6 and gifs.paths


def test_an_env_that_runs_ahead_has_a_bounded_backlog():
    class Uneven(Native):
        def reset(self, **options):
            for i, env in enumerate(self.hidden.envs):
                env.draw = lambda mark=0.99 * (i > 0): mark
            return super().reset(**options)

    agent = fit(on_walk("A2C", Uneven, total_steps=3_200))
    assert agent.session.collector.envs.backlog.counts.max() < 60


def test_gymnasiums_native_cartpole_has_its_time_limit_and_threshold():
    agent = make("DQN", env=lambda num_envs: gym.make_vec("CartPole-v1", num_envs), num_envs=4)
    agent.total_steps = 256
    assert (agent.task.time_limit, agent.task.threshold) == (500, 475)
    assert stored(fit(agent)).reward.unique().tolist() == [1]


def test_a_vector_of_wrapped_envs_is_filmed():
    agent = make("A2C", env=functools.partial(gym.make_vec, "Pendulum-v1"), max_episode_steps=3)
    agent.total_steps = 32
    fit(agent, gifs := RecordGif("episode"))
    assert gifs.paths


def test_it_resumes_with_new_episodes():
    agent = resumed(lambda: on_walk("DQN", Native, num_envs=2))
    t = stored(agent)
    assert len(t.obs) == 128 and torch.equal(t.next_obs[:, 0], t.obs[:, 0] + 1)
    assert agent.session.episodes.table()["length"].max() <= 9


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        (vector_of(Walk)(2), {}, "a function of num_envs"),
        (lambda num_envs: vector_of(Walk)(3), {}, "returned 3 envs"),
        (vector_of(Walk), {"env_workers": 1}, "workers of its own"),
        (Native, {"max_episode_steps": 3}, "can't reset one env alone"),
        (lambda n: gym.wrappers.vector.NormalizeReward(vector_of(Walk)(n)), {}, "Take it off"),
    ],
)
def test_what_cant_work_is_refused(env, changes, message):
    with pytest.raises(UsageError, match=message):
        fit(DQN(env, total_steps=64, **changes))


def test_envpool_is_seeded_by_the_run_and_its_checkpoints_find_it():
    envpool = pytest.importorskip("envpool")

    def pool(num_envs):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)

    settings = {"num_envs": 4, "total_steps": 256, "n_step": 1}
    named, given = (fit(make("DQN", env=e, **settings)) for e in ("envpool:CartPole-v1", pool))
    other, t = fit(make("DQN", env=pool, seed=1, **settings)), stored(named)
    assert gap(named, given) == 0 and not torch.equal(t.obs[0], stored(other).obs[0])
    assert torch.allclose(t.next_obs[:, 0], t.obs[:, 0] + 0.02 * t.obs[:, 1], atol=1e-6)
    assert t.terminated.any() and t.reward.unique().tolist() == [1]
    named.trainer.save_checkpoint("pool.ckpt")
    np.testing.assert_array_equal(load("pool.ckpt").score(4), named.score(4))


def test_an_agent_loads_on_the_same_env_with_wider_floats():
    class Wide(Walk):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)

    (agent := fit(on_walk("DQN"))).trainer.save_checkpoint("narrow.ckpt")
    np.testing.assert_allclose(load("narrow.ckpt", env=Wide).score(4), agent.score(4))
