"""`Pick` fails at a masked action, so whatever runs on it has obeyed its masks."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete
from support import REPLAY, MellowDQN, both_ways, fit, gap, on_walk, resumed, stored
from users_envs import Pick, Walk, plain_loop

from rl_lightning import DQN, PPO, load, study
from rl_lightning.callbacks import PlotProbabilities, RecordGif
from rl_lightning.types import Batch, UsageError

CHOOSERS = ["DQN", "QRDQN", "PPO", "A2C", "REINFORCE"]
TWO_PARTS = {"by_method": True, "action_space": MultiDiscrete([3, 3], start=[-1, 2])}


@pytest.mark.parametrize("kwargs", [{}, TWO_PARTS], ids=["info", "method"])
@pytest.mark.parametrize("name", CHOOSERS)
def test_no_masked_action_reaches_the_env(name, kwargs):
    settings = {"seeds": 2, "env_kwargs": kwargs, "eval_every": 64}
    agent = both_ways(lambda **how: on_walk(name, Pick, **settings | how))
    assert not agent.session.engine.refused
    env, policy = Pick(**kwargs), agent.member(1).export()
    for seed in range(20):
        obs, mask = env.reset(seed=seed)[0], env.mask
        action = policy(torch.tensor(obs), torch.tensor(mask)).numpy()
        np.testing.assert_array_equal(action, agent.member(1).predict(obs, mask))
        env.step(action)


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_pictures_and_samples_obey_too(name):
    gifs, plots = RecordGif(episodes=1), PlotProbabilities()
    agent = fit(on_walk(name, Pick), gifs, plots)
    assert len(gifs.paths) == 4 and len(plots.paths) == 2
    assert agent.score(5)[0].tolist() == plain_loop(Pick(), agent, 5)
    drawn = {agent.predict([0.5], [1, 0, 0, 1, 0, 1], explore=True) for _ in range(200)}
    assert drawn == {1, 4, 6}


def test_exploring_is_even_among_the_allowed():
    agent = fit(DQN(Pick, total_steps=3_200, epsilon_end=1, **REPLAY | {"updates_per_block": 1}))
    t = stored(agent)
    of_two = t.obs[:, 1:].sum(1) == 2
    is_first = t.action[of_two] == t.obs[of_two, 1:].argmax(1)
    assert is_first.float().mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("cls", [DQN, MellowDQN])
@pytest.mark.parametrize("double", [True, False])
def test_targets_look_only_at_allowed_actions(cls, double):
    agent = cls(Pick, double=double, dueling=False, **REPLAY)
    for network in (agent.q, agent.q_target):
        network[-1].weight.data.zero_()
        network[-1].bias.data.copy_(10 * torch.arange(6.0))
    obs = torch.tensor([[0.0, 1, 0, 1, 0, 0, 0]])
    value = agent.next_value(Batch(*[obs] * 8))
    assert value.item() == pytest.approx(20, abs=0.4)


def test_entropy_is_over_the_allowed_actions():
    policy = PPO(Pick).actor(torch.tensor([[0.0, 1, 0, 1, 0, 0, 1]]))
    assert policy.entropy().item() == pytest.approx(np.log(3), abs=1e-3)


def test_it_learns_to_take_the_best_that_is_allowed():
    agent = fit(PPO(Pick, total_steps=4_000, gamma=0.5, lr=1e-2, compile=False, eval_every=0))
    masks = np.random.default_rng(0).random((50, 6)) < 0.4
    best = [agent.predict([0.5], m) == 1 + np.flatnonzero(m)[-1] for m in masks if m.any()]
    assert np.mean(best) > 0.9


@pytest.mark.parametrize(
    ("mask", "message"),
    [([0] * 6, "allows nothing"), ([1, 1], "needs 6 flags"), ([0, 1, 2, 3, 4, 5], "each 1")],
)
def test_a_bad_mask_names_its_step(mask, message):
    class Bad(Pick):
        def step(self, action):
            *step, info = super().step(action)
            return *step, {"action_mask": mask} if self.t == 3 else info

    with pytest.raises(UsageError, match=f"Bad, at step 3 of an episode: .*{message}"):
        fit(on_walk("PPO", Bad))


def test_a_mask_that_the_reset_lacks_is_not_passed_over():
    class Late(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    with pytest.raises(UsageError, match="none as it is reset"):
        fit(on_walk("PPO", Late))
    fit(on_walk("PPO", Late, action_mask=False))


def test_the_last_mask_of_an_episode_may_be_empty():
    class Spent(Pick):
        def step(self, action):
            *step, info = super().step(action)
            return *step, {"action_mask": [0] * 6} if self.t == 3 else info

    agent = fit(on_walk("DQN", Spent, max_episode_steps=3, n_step=1))
    assert max(float(p.detach().abs().max()) for p in agent.parameters()) < 10


def test_masks_are_needed_to_predict_unless_they_are_turned_off():
    agent = DQN("Taxi-v4", **REPLAY)
    for call in (lambda: agent.predict(3), lambda: agent.export()(torch.zeros(500))):
        with pytest.raises(UsageError, match="mask=info"):
            call()
    blind = fit(DQN("Taxi-v4", action_mask=False, total_steps=64, **REPLAY))
    assert blind.predict(3) in range(6) and stored(blind).reward.min() == -10


def test_an_algorithm_that_cant_obey_is_refused_with_the_way_out():
    class Own(DQN):
        def build_networks(self):
            self.values = self.mlp(self.obs_size, self.num_actions)

        def q_values(self, obs):
            return self.values(obs)

    class Told(Own):
        def q_values(self, obs):
            return self.masked(self.values(obs), obs)

    with pytest.raises(UsageError, match=r"Own.act .*self.masked\(values, obs\)"):
        Own(Pick, seeds=2)
    assert Told(Pick).predict([0], np.eye(6)[4]) == 5


def test_a_users_network_sees_the_observation_alone():
    def network(_, outputs):
        return torch.nn.Linear(1, outputs)

    assert fit(on_walk("PPO", Pick, network=network, obs_scale=[2.0])).score(2).shape == (1, 2)


def test_it_resumes_and_loads():
    whole = fit(on_walk("DQN", Pick))
    assert gap(whole, resumed(lambda: on_walk("DQN", Pick))) == 0
    assert load("half.ckpt").predict([0], np.eye(6)[2]) == 3


def test_an_audit_plays_and_solves_within_the_masks():
    def bumping(t):
        return (t.reward == -10).float()

    class Strict(gym.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return self.env.step(action)

    result = study.audit(lambda: Strict(gym.make("Taxi-v4")), bumping)
    assert result.true_return >= -200 and result.best_true_return > 7
    assert study.audit("Taxi-v4", bumping, action_mask=False).true_return == -2_000
