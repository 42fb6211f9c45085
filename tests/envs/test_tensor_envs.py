import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from support import EVERY_ALGORITHM, After, both_ways, fit, gap, on_walk, resumed, stored
from users_envs import Cells, Puck, plain_loop

from rl_lightning import PPO
from rl_lightning.callbacks import RecordGif
from rl_lightning.engine import placement
from rl_lightning.envs import classic
from rl_lightning.envs.known import KNOWN
from rl_lightning.testing import check_tensor_env
from rl_lightning.types import UsageError


class Pushed(Puck):
    action_space = spaces.Box(0, 2, (1,))

    def step(self, state, action):
        return super().step(state, action[0] + 0.1 * torch.randn(()))


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_every_algorithm_batches_and_compiles_it(name):
    env = Pushed if name in ("SAC", "TD3", "CrossQ") else Puck()
    settings = {"seeds": 2, "env_kwargs": None, "eval_every": 64, "reward": "env + info.miss"}
    agent = both_ways(lambda **how: on_walk(name, env, **settings | how))
    assert agent.session.plan.tensor_env and not agent.session.engine.refused
    table = agent.session.episodes.table()
    assert not table["shaped_return"].any() and "success" in table


def test_it_learns_and_scores_as_its_gymnasium_env_does():
    agent = fit(PPO(Puck(), total_steps=8_000, num_envs=32, rollout_steps=20, compile=False))
    check_env(Puck().gymnasium().unwrapped, skip_render_check=True)
    scores = agent.score(8)[0]
    np.testing.assert_allclose(scores, plain_loop(Puck().gymnasium(), agent, 8), rtol=1e-4)
    assert scores.mean() > -3 > PPO(Puck()).score(8).mean()


@pytest.mark.parametrize("tensor_env", [True, False])
def test_nested_states_and_masks(tensor_env):
    gifs = RecordGif("episode")
    agent = both_ways(
        lambda **how: on_walk("DQN", Cells(), n_step=1, tensor_env=tensor_env, **how), lambda: gifs
    )
    t = stored(agent)
    assert (t.next_obs[:, :5].sum(1) == 1).all() and t.obs[:, 6:].min() == 0
    assert t.obs[:22, 5].tolist() == [*np.arange(20) / 2, 0, 0.5] and gifs.paths
    assert not agent.session.engine.refused


def test_it_may_be_written_as_for_one_env():
    class Plain(Puck):
        def reset(self):
            state = torch.zeros(2)
            state[0] = torch.empty(()).uniform_(-1, 1)
            return state

        def step(self, state, action):
            state[1] += torch.tensor([-0.01, 0, 0.01])[action]
            place, speed = state
            return torch.tensor([place + speed, speed]), -place.abs(), False

    agent = both_ways(lambda **how: on_walk("PPO", Plain, seeds=2, **how))
    assert not agent.session.engine.refused
    one = agent.member(0)
    np.testing.assert_allclose(one.score(3)[0], plain_loop(Plain().gymnasium(), one, 3), rtol=1e-5)
    assert agent.session.collector.envs.state[..., 0].unique().numel() == 4


def test_an_env_that_names_no_device_runs_on_another():
    env, on_device = Puck(), placement.OnDevice(torch.device("meta"))
    with on_device:
        state, reward, *_ = env.step(env.reset(), torch.tensor(1))
    assert state.is_meta and reward.is_meta and env.goal.is_cpu and len(on_device.copies) == 1


@pytest.mark.parametrize("env", [Puck, Cells, "CartPole-v1"])
def test_placing_it_on_a_device_keeps_it_compiled(env, monkeypatch):
    monkeypatch.setattr(placement, "on", placement.OnDevice)
    agent = both_ways(lambda **how: on_walk("PPO", env, tensor_env=True, eval_every=64, **how))
    assert not agent.session.engine.refused


def test_a_compiled_run_follows_a_change_to_the_env():
    def move(agent):
        agent.task.physics.goal = torch.tensor(100.0)

    agent = both_ways(lambda **how: on_walk("DQN", Puck, **how), lambda: After(2, move))
    paid = stored(agent).reward
    assert paid[:64].min() > -3 and paid[64:].max() < -90


def test_it_resumes_and_an_edit_is_noticed():
    assert gap(fit(on_walk("DQN", Cells())), resumed(lambda: on_walk("DQN", Cells()))) == 0
    edited = Cells()
    edited.goal = torch.tensor(1.0)
    with pytest.raises(UsageError, match="edited since"):
        fit(on_walk("DQN", edited), resume="half.ckpt")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda _, s, a: (s, 1.0 if a > 0 else 0.0, False)}, "batched over envs.*where"),
        ({"step": lambda _, s, a: (s, 0, False, False, {})}, r"return \(state, reward, terminated"),
        ({"step": lambda _, s, a: (s[:1], 0, False)}, "has shape"),
        ({"step": lambda _, s, a: (s, s, False)}, "must be one number"),
        ({"reset": lambda e: vars(e).update(goal=torch.rand(())) or torch.zeros(2)}, "self.goal"),
        ({"reset": lambda _: torch.zeros(2) + np.random.rand()}, "use torch.rand"),
        ({"observation_space": None}, "needs a Gymnasium space"),
        ({"action_masks": lambda _, s: s[:1].expand(3) < 0.55}, r"at step \d+ .* allows nothing"),
    ],
)
def test_a_mistake_is_named(methods, message):
    with pytest.raises(UsageError, match=message):
        fit(on_walk("PPO", type("Wrong", (Puck,), methods), total_steps=640))


@pytest.mark.parametrize("name", [name for name, known in KNOWN.items() if known.physics])
def test_the_built_in_ones_mirror_gymnasium(name):
    assert "the reward" in check_tensor_env(KNOWN[name].physics, name, steps=500)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_episode_steps": 99}, "time_limit is 99"),
        ({"start_low": (-0.5, 0.0)}, "start differently"),
        ({"step": lambda s, a: classic.MountainCar().step(s, 2 - a)}, "the observation differs"),
        ({"step": lambda s, a: (classic.MountainCar().step(s, a)[0], 0, False)}, "reward differs"),
    ],
)
def test_a_mirror_that_differs_is_caught(changes, message):
    vars(mirror := classic.MountainCar()).update(changes)
    with pytest.raises(AssertionError, match=message):
        check_tensor_env(mirror, "MountainCar-v0", steps=100)
