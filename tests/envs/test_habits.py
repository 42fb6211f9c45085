"""Envs that can't be copied, or whose episodes depend on more than their seed."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import EVERY_ALGORITHM, both_ways, fit, gap, on_walk, resumed, stored
from users_envs import Pick, Walk, plain_loop

from rl_lightning import DQN, study
from rl_lightning.callbacks import RecordGif
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

WORLD = Walk()


class Rig(Walk):
    """Only one can be open at a time."""

    busy: list = []

    def __init__(self, **kwargs):
        if self.busy:
            raise OSError("device busy")
        super().__init__(**kwargs)
        self.busy.append(self)

    def close(self):
        self.busy.clear()


class Client(gym.Env):
    observation_space, action_space = WORLD.observation_space, WORLD.action_space

    def reset(self, *, seed=None, options=None):
        return WORLD.reset(seed=seed)

    def step(self, action):
        return WORLD.step(action)


class Feed(Walk):
    day = 0

    def draw(self):
        self.day += 1
        return self.day * 0.37 % 1


class Global(Walk):
    def draw(self):
        return np.random.random()

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + random.random(), *rest


class Seeding(Walk):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + np.random.normal(), *rest


class Unseeded(Walk):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def draw(self):
        return self.rng.random()


class Forgetful(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Diary(gym.Wrapper):
    def __init__(self, mode="w"):
        super().__init__(Walk())
        self.file = open("diary.txt", mode)  # noqa: SIM115

    def step(self, action):
        print(action, file=self.file)
        return self.env.step(action)


@pytest.fixture(autouse=True)
def free_the_rig():
    Rig.busy.clear()


@pytest.mark.parametrize(
    ("env", "habits"),
    [
        (Walk, ("", (), False, "")),
        (Walk(), ("", (), False, "instance")),
        (lambda: gym.Wrapper(WORLD), ("", (), False, "instance")),
        (Rig, ("", (), False, "once")),
        (Client, ("", (), False, "shared")),
        (Feed, ("", (), True, "")),
        (Unseeded, ("", (), True, "")),
        (Global, ("", ("python", "numpy"), False, "")),
        (Seeding, ("", (), False, "seeds")),
        (Diary, ("", (), False, "writes")),
        (Pick, ("action_mask", (), False, "")),
    ],
)
def test_habits_are_found(env, habits):
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert Task.of(env).habits == (*habits, 1)  # none stacks frames
    after = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert before == after and not Rig.busy


@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE"])
@pytest.mark.parametrize("env", [Walk(), Rig, Client, Feed, Seeding, Diary])
def test_one_seed_gives_one_result_and_scores_are_a_plain_loops(name, env):
    first, second = (fit(on_walk(name, env, eval_every=50)) for _ in range(2))
    assert gap(first, second) == 0
    scores = first.score(6)[0]
    own = env if isinstance(env, gym.Env) else env()
    np.testing.assert_allclose(scores, plain_loop(own, first, 6), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_seeds_take_turns_with_whole_episodes(name):
    class Whole(Walk):
        t, mark = 0, -0.25

        def reset(self, **options):
            assert self.t in (0, self.observe()[1]), "an episode was broken off"
            return super().reset(**options)

        def close(self):
            raise AssertionError("it isn't ours to close")

    def build(**how):
        env = Whole(continuous=name in ("SAC", "TD3", "CrossQ"))
        return on_walk(name, env, seeds=2, eval_every=50, env_kwargs=None, **how)

    table = both_ways(build).session.episodes.table()
    assert set(table["seed"]) == {0, 1} and set(table["length"]) <= set(range(2, 10))


def test_stored_steps_follow_on_from_each_other_across_evaluations():
    t = stored(fit(on_walk("DQN", Client, seeds=3, eval_every=32, n_step=1)))
    assert torch.equal(t.next_obs[:, 0], t.obs[:, 0] + 1)
    assert torch.equal(t.next_obs[:-1][~t.terminated[:-1]], t.obs[1:][~t.terminated[:-1]])
    assert torch.equal(t.terminated, t.next_obs[:, 0] == t.obs[:, 1])


@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE"])
@pytest.mark.parametrize("env", [Walk(), Rig, Client, Feed, Global])
def test_a_resumed_run_is_the_unbroken_one(name, env):
    def build():
        return on_walk(name, env, seeds=2)

    assert gap(fit(build()), resumed(build)) == 0


def test_an_env_that_opens_once_for_good_is_kept_or_asked_for():
    class Stuck(Rig):
        def close(self):
            pass

    class Spent(Rig):
        def close(self):
            self.reset = None

    assert fit(on_walk("DQN", Stuck, eval_every=64)).score(2).shape == (1, 2)
    Rig.busy.clear()
    with pytest.raises(UsageError, match="device busy.*give that instance"):
        DQN(Spent)


def test_workers_know_an_id_that_was_registered_here(monkeypatch):
    monkeypatch.setitem(gym.registry, "Here-v0", gym.envs.registration.EnvSpec("Here-v0", Walk))
    assert fit(on_walk("DQN", "Here-v0", env_workers=1)).env_steps == 128


def test_an_env_that_never_passes_its_seed_on_is_seeded_all_the_same():
    assert gap(*(fit(on_walk("PPO", Forgetful)) for _ in range(2))) == 0


def test_global_generators_are_seeded_for_each_env_wherever_it_runs():
    here, there = (fit(on_walk("DQN", Global, num_envs=2, env_workers=n)) for n in (0, 2))
    assert gap(here, there) == 0
    marks = stored(there).obs[:, 2]
    assert marks[0] != marks[1] and len(set(marks.tolist())) > 10
    np.testing.assert_array_equal(here.score(5), here.score(5))


@pytest.mark.parametrize("mode", ["w", "x"])
def test_a_wrappers_file_keeps_every_step(mode):
    agent = fit(on_walk("DQN", lambda: Diary(mode)), RecordGif("episode"))
    trained = Path("diary.txt").read_text()
    agent.score(2)
    assert len(trained.split()) > 128 and Path("diary.txt").read_text().startswith(trained)


@pytest.mark.parametrize("env", [Walk(), Rig])
def test_the_one_env_is_filmed_and_studied(env, tmp_path):
    fit(on_walk("PPO", env), gifs := RecordGif(episodes=2))
    assert len(gifs.paths) == 4 and getattr(env, "render_mode", None) is None
    settings = {"seeds": 2, "total_steps": 64, "final_episodes": 8, "eval_every": 64}
    result = study.compare(env, ["env", "info.push"], true_reward="success", **settings)
    assert not result.failed and 0 < result.arms[0].final_return.value < 1
    with pytest.raises(UsageError, match="can't be sent to workers"):
        study.compare(env, ["env", "-env"], workers=2, **settings)


def test_workers_and_copies_are_refused_by_name_or_work():
    for env, changes, message in [
        (Walk(), {"env_workers": 1}, "is one object"),
        (Walk(), {"env_copies": True}, "is one object"),
        (Client, {"env_workers": 2, "num_envs": 4}, "env_workers to 4"),
    ]:
        with pytest.raises(UsageError, match=message):
            DQN(env, **changes)
    apart = fit(on_walk("DQN", Client, num_envs=2, env_workers=2))
    assert gap(apart, fit(on_walk("DQN", Walk, num_envs=2))) == 0
    assert DQN(Walk, env_copies=False).task.sole and not DQN(Seeding, env_copies=True).task.sole


@pytest.mark.parametrize(
    ("space", "good", "bad"),
    [
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), np.zeros((4, 4, 3)), np.zeros((3, 4, 4))),
        (spaces.Discrete(4), 0, -1),
        (spaces.Discrete(4, start=1), 4, 5),
        (spaces.Discrete(4), 1.0, 1.5),
        (spaces.MultiDiscrete([3, 3]), [2, 0], [3, 0]),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 1}, {"b": 1}),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (0, 1), (0,)),
        (spaces.Box(0, 1, (2,)), [[0, 7]], None),
    ],
)
def test_an_observation_outside_its_space_names_the_env_the_step_and_the_space(space, good, bad):
    class Liar(Walk):
        observation_space = space

        def observe(self):
            return bad if self.t == 2 else good

        def step(self, action):
            self.t += 1
            return self.observe(), 0.0, False, False, {}

    with pytest.raises(UsageError, match="Liar, at step 2 of an episode: .* fit the space") as why:
        fit(on_walk("DQN", Liar))
    assert str(space) in str(why.value)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"reset": lambda self: np.zeros(3)}, "Old.reset doesn't take both"),
        ({"reset": lambda self, seed=None: (np.zeros(3), {})}, "Old.reset doesn't take both"),
        ({"reset": lambda self, **_: np.zeros(3)}, r"must return \(observation, info\)"),
        ({"step": lambda self, _: (np.zeros(3), 0, False, {})}, "four values"),
        (
            {"step": lambda self, _: (np.zeros(3), np.ones(2), True, False, {})},
            "must be one number",
        ),
    ],
)
@pytest.mark.parametrize("is_instance", [False, True])
def test_the_old_api_and_a_vector_of_rewards_give_the_way_out(methods, message, is_instance):
    cls = type("Old", (Walk,), methods)
    with pytest.raises(UsageError, match=message):
        fit(on_walk("DQN", cls() if is_instance else cls))
