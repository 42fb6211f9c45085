import copy
import os
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import REPLAY, ROLLOUT, SMALL, Sampler, Scripted, fit, gap, make, scripted, stored

from rl_lightning import DQN, PPO, REINFORCE, SAC
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.envs import actions
from rl_lightning.envs.known import KNOWN
from rl_lightning.envs.spaces import describe, flattener, rebuild, unflatten
from rl_lightning.envs.task import Task
from rl_lightning.types import NonFiniteError, UsageError, tensors_in

STATE_RANGES = {
    "Acrobot-v1": ([-3.1, -3.1, -12, -28], [3.1, 3.1, 12, 28]),
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-20, -8], [20, 8]),
}


PHYSICS = {name: known.physics for name, known in KNOWN.items() if known.physics}


@pytest.mark.parametrize("name", PHYSICS)
def test_tensor_physics_match_gymnasium_everywhere_including_the_limits(name):
    env, physics, rng = gym.make(name).unwrapped, PHYSICS[name], np.random.default_rng(0)
    env.action_space.seed(0)
    endings = 0
    for seed in range(1_000):
        env.reset(seed=seed)
        np.testing.assert_allclose(env.state, physics.start(seed), atol=3e-7)
        env.state, action = rng.uniform(*STATE_RANGES[name]), env.action_space.sample()
        state, reward, terminated = physics.step(torch.tensor(env.state), torch.tensor(action))
        expected = env.step(action)
        np.testing.assert_allclose(physics.observe(state), expected[0], atol=2e-5)
        assert reward.item() == pytest.approx(expected[1], abs=1e-5)
        assert terminated.item() == expected[2]
        endings += expected[2]
    assert endings or name == "Pendulum-v1"


@pytest.mark.parametrize("tensor_env", [True, False])
def test_no_transition_spans_a_reset(tensor_env):
    settings = REPLAY | {"n_step": 1, "obs_scale": None, "steps_per_block": 67, "total_steps": 201}
    agent = fit(DQN("MountainCar-v0", tensor_env=tensor_env, **settings))
    t = stored(agent)
    assert t.truncated.nonzero().flatten().tolist() == [199] and len(t.reward) == 201
    assert torch.equal(t.next_obs[:199], t.obs[1:200])
    assert t.next_obs[199, 1] != 0 and t.obs[200, 1] == 0  # a new episode starts at rest
    assert agent.session.episodes.table()["length"].tolist() == [200]


def test_tensor_versions_are_only_for_the_unmodified_id():
    assert Task.of("Pendulum-v1", time_limit=50).physics
    assert not Task.of("Pendulum-v1", {"g": 2}).physics
    assert not Task.of(lambda: gym.make("Pendulum-v1")).physics


def random_space(rng, depth=0):
    kinds = [
        lambda: spaces.Discrete(rng.randint(1, 5), start=rng.randint(-3, 3)),
        lambda: spaces.MultiBinary(rng.choice([3, (2, 2)])),
        lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 0], [5, 1]]),
        lambda: spaces.MultiDiscrete([3], dtype=np.int32),
        lambda: spaces.Box(0, 255, rng.choice([(2,), (2, 1)]), rng.choice([np.uint8, np.int64])),
        lambda: spaces.Box(
            -0.1, 0.7, rng.choice([(), (1,), (1, 2)]), rng.choice([np.float32, np.float64])
        ),
        lambda: spaces.Box(rng.choice([-np.inf, 1]), np.inf, (2,)),
    ]
    nested = [
        lambda: spaces.Tuple([random_space(rng, depth - 1) for _ in range(2)]),
        lambda: spaces.Dict([(key, random_space(rng, depth - 1)) for key in "zb"]),
    ]
    return rng.choice(kinds + 3 * nested * (depth > 0))()


def leaves(value):
    if isinstance(value, dict | tuple):
        return [
            x for v in (value.values() if isinstance(value, dict) else value) for x in leaves(v)
        ]
    return [value]


def test_spaces_survive_flattening_and_storing():
    rng = random.Random(0)
    for seed in range(200):
        space = random_space(rng, depth=2)
        space.seed(seed)
        obs, again = space.sample(), rebuild(describe(space))
        assert again == space
        flat = torch.from_numpy(flattener(again)(obs))
        assert flat.tolist() == gym.spaces.flatten(space, obs).tolist()
        for ours, original in zip(tensors_in(unflatten(space, flat)), leaves(obs), strict=True):
            assert ours.shape == np.shape(original)
            np.testing.assert_allclose(ours, original, rtol=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_any_spaces_train_and_every_action_is_inside_its_space(seed):
    rng = random.Random(seed)
    pair = random_space(rng, depth=2), random_space(rng)
    is_box = isinstance(pair[1], spaces.Box)
    agents = [(PPO, ROLLOUT), (REINFORCE, SMALL | {"seeds": 2})]
    if not is_box or pair[1].is_bounded():
        agents.append((DQN, REPLAY | {"action_bins": 3 if is_box else None}))
        agents += [(SAC, REPLAY)] * is_box
    for cls, settings in agents:
        agent = cls(
            lambda: Sampler(*copy.deepcopy(pair)), total_steps=64, max_episode_steps=9, **settings
        )
        assert pair[1].contains(fit(agent).member(0).predict(pair[0].sample()))
    with without_compiler():
        traced = fit(cls(**agent.arguments | {"compile": True}))
    assert not traced.session.engine.refused


def test_action_bins_include_the_end_points():
    torques = actions.enumerated(spaces.Box(-2, 2, (1,)), 5)(torch.arange(5))
    assert torques.flatten().tolist() == [-2, -1, 0, 1, 2]


def test_discrete_actions_keep_their_start():
    assert actions.native(spaces.Discrete(3, start=-1))(torch.arange(3)).tolist() == [-1, 0, 1]


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1"])
def test_integer_and_tuple_observations_train(env):
    assert fit(DQN(env, total_steps=64, **REPLAY)).session.learner.updates == 8


def test_an_env_that_reuses_its_arrays_is_safe():
    class Reuser(Scripted):
        def reset(self, **kwargs):
            self.obs = getattr(self, "obs", np.zeros(1, np.float32))
            self.obs[:] = super().reset(**kwargs)[0]
            return self.obs, {}

        def step(self, action):
            self.obs[:], *rest = super().step(action)
            return self.obs, *rest

    settings = REPLAY | {"n_step": 1, "max_episode_steps": 3, "total_steps": 32}
    t = stored(fit(DQN(lambda: Reuser(lambda *_: {}), **settings)))
    assert t.obs[:4, 0].tolist() == [0, 1, 2, 0] and t.next_obs[:4, 0].tolist() == [1, 2, 3, 1]


def test_an_env_with_no_time_limit_is_capped_and_the_user_told(caplog):
    agent = DQN("CliffWalking-v1", **REPLAY)
    assert "capped at 1,000" in caplog.text
    assert agent.score(1)[0, 0] <= -1_000  # an untrained agent walks into a wall


def test_wrappers_kwargs_and_time_limits_are_honoured():
    def doubled(g):
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1", g=g), lambda r: 2.0)

    agent = make("SAC", env=doubled, env_kwargs={"g": 1.0}, max_episode_steps=10, total_steps=32)
    assert agent.task.make().unwrapped.g == 1
    assert set(fit(agent).session.episodes.table()["return"]) == {20} == set(agent.score(2)[0])


def test_subprocesses_step_the_same_episodes():
    def where():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: float(os.getpid()))

    here, there = (fit(make("DQN", num_envs=4, env_workers=n, total_steps=256)) for n in (0, 2))
    assert gap(here, there) == 0
    paid = stored(
        fit(make("DQN", env=where, num_envs=2, env_workers=2, n_step=1, total_steps=32))
    ).reward
    assert len(set(paid.tolist()) - {os.getpid()}) == 2


@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE"])
@pytest.mark.parametrize(("field", "source"), [("obs", "observation"), ("reward", "reward")])
def test_a_nan_names_its_step_seed_and_source(name, field, source):
    env = scripted(lambda t, _: {field: np.nan if t == 7 else 0, "terminated": t == 9})
    with pytest.raises(NonFiniteError, match=f"env's {source} is not finite at step 7 of seed 3"):
        fit(make(name, env=env, num_envs=1, seed=3, total_steps=64))


def test_a_nan_from_a_reward_term_or_a_loss_is_named():
    def root(t):
        return (6.5 - t.next_obs[..., 0]).sqrt()

    with pytest.raises(NonFiniteError, match="term 'root' is not finite at step 7"):
        fit(make("DQN", env=scripted(lambda *_: {}), reward=root, total_steps=64))
    with pytest.raises(NonFiniteError, match="loss is not finite at step 32 of seed 0"):
        fit(make("DQN", reward="1e30*env", reward_scale=None, total_steps=64))


def test_an_exception_in_the_env_keeps_its_traceback():
    def explode(t, action):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        fit(make("DQN", env=scripted(explode)))
    assert caught.traceback[-1].name == "explode"


class Old(Scripted):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


ENDLESS = spaces.Sequence(spaces.Discrete(2))


@pytest.mark.parametrize(
    ("name", "changes", "way_out"),
    [
        ("DQN", {"env": "Pendulum-v1"}, "set action_bins"),
        ("DQN", {"action_bins": 3}, "leave it unset"),
        ("SAC", {"env": "CartPole-v1"}, "use DQN or PPO"),
        ("SAC", {"env": "Pendulum-v0"}, "Pendulum-v1"),
        ("DQN", {"env": "CartPool-v1"}, "CartPole"),
        ("DQN", {"env": lambda: Old(None)}, "old `gym` API"),
        ("DQN", {"env": lambda: object()}, "no gymnasium.Env"),
        ("DQN", {"env": lambda: Sampler(ENDLESS, spaces.Discrete(2))}, "no fixed size"),
        ("DQN", {"env": lambda: gym.make("CartPole-v1"), "max_episode_steps": 900}, "stops at 500"),
        ("DQN", {"env_kwargs": {"gravty": 1}}, "gravty"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_what_cant_work_is_refused_with_the_way_out(name, changes, way_out):
    with pytest.raises(UsageError, match=way_out):
        fit(make(name, total_steps=32, **changes))
