"""BatchNorm, dropout and frozen layers are in the right modes, and networks get flat batches."""

import warnings

import pytest
import torch
from support import EVERY_ALGORITHM, REPLAY, After, both_ways, fit, gap, make
from torch import nn

from rl_lightning import DQN, PPO, SAC, TD3
from rl_lightning.algorithms import Objective, OffPolicy

SHORT = {"total_steps": 96, "max_episode_steps": 20}


def layered(inputs, outputs):
    inner = [nn.Linear(inputs, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Tanh()]
    return nn.Sequential(*inner, nn.Linear(8, outputs))


def norms(module):
    return [part for part in module.modules() if isinstance(part, nn.BatchNorm1d)]


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_batch_norm_and_dropout_train_compile_and_resume(name, seeds):
    def build(**more):
        settings = {"network": layered, "seeds": seeds, "optimizer": torch.optim.SGD}
        return make(
            name, tensor_env=False, eval_every=32, eval_episodes=2, **SHORT | settings | more
        )

    agent = both_ways(build)
    assert not agent.session.engine.refused
    assert all(
        norm.running_mean.abs().min() > 0 for norm in norms(agent) if norm.weight.requires_grad
    )
    assert agent.score(2).tolist() == agent.score(2).tolist()
    fit(build(), max_steps=2).trainer.save_checkpoint("half.ckpt")
    assert gap(fit(build(), resume="half.ckpt"), fit(build())) == 0


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_a_network_gets_flat_batches_and_is_in_train_mode_only_for_its_own_loss(name):
    calls = set()

    class Spy(nn.Linear):
        def forward(self, x):
            calls.add((x.ndim, self.training, torch.is_grad_enabled()))
            return super().forward(x)

    agent = fit(make(name, network=Spy, eval_every=32, eval_episodes=2, **SHORT))
    agent.train().predict(agent.task.observation_space.sample())
    assert {ndim for ndim, *_ in calls} == {2}
    assert (2, False, False) in calls and (2, True, False) not in calls
    assert ((2, True, True) in calls) == (name != "REINFORCE")


def test_a_critic_keeps_its_statistics_while_it_judges_the_actor():
    agent = fit(make("SAC", network=layered, **SHORT))
    counts = {
        int(norm.num_batches_tracked) for part in (agent.q, agent.actor) for norm in norms(part)
    }
    assert counts == {agent.session.learner.updates}


def test_a_target_stays_in_eval_mode_and_takes_the_statistics_of_its_network():
    class Looking(DQN):
        def sync_target(self):
            modes.add(("in a job", self.q.training))
            super().sync_target()

        def on_train_batch_end(self, *_):
            modes.add((self.q.training, self.q_target.training))

    modes = set()
    agent = fit(Looking("CartPole-v1", network=layered, target_sync=0, **REPLAY | SHORT))
    assert modes == {("in a job", False), (True, False)}
    assert torch.equal(agent.q_target[1].running_var, agent.q[1].running_var)


def test_ppo_takes_the_gradient_of_the_policy_that_played():
    agent = fit(make("PPO", network=layered, lr=1e-12, **SHORT))
    assert torch.stack(agent.session.metrics["kl"]).abs().max() < 1e-6


@pytest.mark.parametrize("when", ["building", "before the fit", "during the fit"])
@pytest.mark.parametrize("how", [nn.Module.eval, lambda part: part.requires_grad_(False)])
def test_a_frozen_encoder_stays_frozen(how, when):
    def network(inputs, outputs):
        encoder = nn.BatchNorm1d(inputs)
        return nn.Sequential(how(encoder) if when == "building" else encoder, nn.Linear(4, outputs))

    def build(steps):
        agent = make("DQN", network=network, total_steps=steps)
        if when == "before the fit":
            how(agent.q[0])
        return agent

    with warnings.catch_warnings(record=True) as said:
        agent = fit(build(64), After(1, lambda a: how(a.q[0])))
    assert not [warning for warning in said if "eval mode" in str(warning.message)]
    fit(
        build(64),
        After(1, lambda a: how(a.q[0])),
        After(2, lambda a: a.trainer.save_checkpoint("a")),
    )
    agent.total_steps = 128
    for later in (fit(agent), fit(build(128), resume="a")):
        assert later.q[0].num_batches_tracked == (4 if when == "during the fit" else 0)


class Delayed(OffPolicy):
    """An algorithm from the base: its `after_update` follows its own last objective."""

    def build_networks(self):
        self.q = self.mlp(self.obs_size, 1)

    def act(self, obs, explore):
        return (self.q(obs)[:, 0] > 0).long()

    def loss(self, batch):
        return self.q(batch.obs).square().mean()

    def objectives(self):
        return [Objective(self.loss, [self.q]), Objective(self.other, [self.q], every=3)]

    def other(self, batch):
        return self.q(batch.next_obs).square().mean()


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    ("cls", "env", "expected"),
    [
        (SAC, "Pendulum-v1", 12),
        (TD3, "Pendulum-v1", 6),
        (DQN, "CartPole-v1", 12),
        (Delayed, "CartPole-v1", 4),
    ],
)
def test_an_extra_objective_leaves_the_targets_pace_alone(cls, env, expected, first, every):
    class Curious(cls):
        def build_networks(self):
            super().build_networks()
            self.model, self.moves = self.mlp(self.obs_size, 1), torch.zeros(())

        def objectives(self):
            extra = [Objective(self.surprise, [self.model], every)]
            return extra + super().objectives() if first else super().objectives() + extra

        def surprise(self, batch):
            return self.model(batch.obs).square().mean()

        def after_update(self):
            super().after_update()
            self.moves += 1

    agent = both_ways(lambda **more: Curious(env, tensor_env=False, **REPLAY | SHORT | more))
    assert agent.moves == expected and not agent.session.engine.refused


def test_ppo_learns_with_them():
    def network(inputs, outputs):
        inner = [nn.Linear(inputs, 64), nn.BatchNorm1d(64), nn.Tanh(), nn.Dropout(0.1)]
        return nn.Sequential(*inner, nn.Linear(64, outputs))

    assert (
        fit(PPO("CartPole-v1", network=network, compile=False, total_steps=12_000)).score(10).mean()
        > 150
    )
