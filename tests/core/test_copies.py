"""`member`, `best`, `export` and `load` give the agent that was trained, however it was made."""

from __future__ import annotations

import abc
import collections
import copy
import dataclasses
import random
import threading
import types

import numpy as np
import pytest
import torch
from support import EVERY_ALGORITHM, REPLAY, After, both_ways, fit, gap, make
from torch import nn
from torch.nn.utils import parametrizations

from rl_lightning import DQN, load
from rl_lightning.core.settings import Count
from rl_lightning.engine import Population
from rl_lightning.types import UsageError

OBS = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
SHORT = REPLAY | {"total_steps": 96}


class Features(nn.Module):
    """Random features, kept in one of the ways that torch would not save."""

    def __init__(self, inputs, outputs, keep):
        super().__init__()
        self.head, self.keep = nn.Linear(32, outputs), keep
        drawn = 3 * torch.randn(inputs, 32)
        if keep == "buffer":
            self.register_buffer("drawn", drawn, persistent=False)
        elif keep == "numpy":
            self.drawn = torch.tensor(np.random.normal(size=(inputs, 32))).float()
        else:
            kinds = {"plain": drawn, "list": [drawn], "closure": lambda: drawn}
            self.drawn = (kinds | {"float": random.random(), "array": drawn.numpy()})[keep]

    def forward(self, x):
        return self.head((x @ (self.drawn[0] if self.keep == "list" else self.drawn)).sin())


def features(keep):
    return lambda inputs, outputs: Features(inputs, outputs, keep)


def saved(agent):
    (agent if hasattr(agent, "session") else fit(agent, max_steps=0)).trainer.save_checkpoint("a")
    return "a"


def assert_copies_are_the_agent(agent, **again):
    policy = agent.batched_policy(Population(agent, agent.seeds), explore=False)
    trained = policy(OBS.expand(agent.seeds, -1, -1))
    assert trained.float().std(1).min() > 0  # or a wrong copy might agree by chance
    loaded = type(agent).load_from_checkpoint(saved(agent), **again)
    for i, actions in enumerate(trained):
        one = agent.member(i)
        alone = type(agent).load_from_checkpoint(saved(agent.member(i)), **again)
        for twin in (one, one.export(), agent.best().member(i), loaded.member(i), alone):
            assert (twin(OBS) == actions).float().mean() > 0.99


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("keep", ["buffer", "plain", "numpy"])
def test_a_fixed_random_tensor_is_each_seeds_own_and_is_kept(keep, seeds):
    agent = fit(DQN("CartPole-v1", network=features(keep), seeds=seeds, **SHORT))
    assert_copies_are_the_agent(agent, network=features(keep))
    for i in range(seeds):
        single = DQN("CartPole-v1", network=features(keep), seed=i)
        assert torch.equal(agent.member(i).q.drawn, single.q.drawn)
    other_seed = load(saved(agent), network=features(keep), seed=50)
    assert torch.equal(other_seed.q.drawn, agent.q.drawn)


@pytest.mark.parametrize("keep", ["list", "closure", "float", "array"])
def test_random_numbers_that_seeds_would_have_to_share_are_refused(keep):
    with pytest.raises(UsageError, match="q holds numbers that are drawn for each seed"):
        DQN("CartPole-v1", network=features(keep), seeds=2)


def test_one_seed_may_keep_them_anywhere():
    agent = fit(DQN("CartPole-v1", network=features("list"), **SHORT))
    assert_copies_are_the_agent(agent, network=features("list"))


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    encode: object


class Helper(abc.ABC):  # noqa: B024
    def __init__(self, encode):
        self.inner, self.seen = Slotted(encode), collections.Counter("aab")


class Encoding(DQN):
    """All that a constructor may do: make layers, draw, close over itself, hold a lock."""

    def __init__(self, env, **kwargs):
        super().__init__(env, **kwargs)
        self.encoder, self.shift = nn.Linear(4, 4), torch.randn(4)
        self.encode = lambda obs: 5 * self.encoder(obs) + self.shift
        self.parts = types.SimpleNamespace(helper=Helper(self.encode), lock=threading.Lock())

    def q_values(self, obs):
        return self.q(self.parts.helper.inner.encode(obs))

    def loss(self, batch):
        return super().loss(batch._replace(obs=self.encode(batch.obs)))


@pytest.mark.parametrize("seeds", [1, 3])
def test_what_a_constructor_makes_starts_as_that_seeds_would(seeds):
    agent = Encoding("CartPole-v1", seed=4, seeds=seeds, **SHORT)
    for i in range(seeds):
        assert gap(agent.member(i), Encoding("CartPole-v1", seed=4 + i, **SHORT)) == 0
    assert gap(agent.member(0), Encoding("CartPole-v1", seed=9, **SHORT)) > 0
    assert_copies_are_the_agent(fit(agent))


def test_a_copy_and_its_original_leave_each_other_alone():
    agent = fit(Encoding("CartPole-v1", **SHORT))
    twin, before = agent.best(), agent.q_values(OBS)
    with torch.no_grad():
        agent.encoder.weight.zero_()
    assert torch.equal(twin.q_values(OBS), before) and twin.parts.helper.seen == {"a": 2, "b": 1}
    zeroed = agent.q_values(OBS)
    assert not torch.equal(fit(twin).q_values(OBS), before)
    assert torch.equal(agent.q_values(OBS), zeroed)


def test_a_module_that_is_lent_to_a_population_comes_back_as_it_was():
    encoder = nn.Linear(4, 4).requires_grad_(False)
    before = encoder.weight.clone()

    def network(inputs, outputs):
        return nn.Sequential(encoder, nn.Linear(inputs, outputs, bias=False))

    agent = fit(DQN("CartPole-v1", network=network, seeds=3, **SHORT))
    assert torch.equal(encoder.weight, before)
    assert torch.equal(agent.member(2).q[0].weight, before)


def test_tied_weights_stay_tied_and_scripted_networks_are_copied():
    def network(inputs, outputs):
        shared = nn.Linear(inputs, inputs)
        return nn.Sequential(shared, shared, torch.jit.script(nn.Linear(inputs, outputs)))

    agent = fit(make("A2C", env="CartPole-v1", network=network, total_steps=64))
    old, new = agent.critic, agent.member(0).critic
    assert new[0] is new[1] and torch.equal(new(OBS), old(OBS))
    assert new[2].weight.data_ptr() != old[2].weight.data_ptr()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("norm", "seeds"),
    [
        (parametrizations.weight_norm, 2),
        (parametrizations.spectral_norm, 1),
        (nn.utils.spectral_norm, 1),
    ],
)
def test_normalised_weights_are_copied(norm, seeds):
    def network(inputs, outputs):
        return nn.Sequential(norm(nn.Linear(inputs, 8)), nn.Tanh(), nn.Linear(8, outputs, False))

    agent = fit(make("A2C", env="CartPole-v1", network=network, seeds=seeds, total_steps=64))
    assert_copies_are_the_agent(agent, network=network)


class Counting(DQN):
    def build_networks(self):
        super().build_networks()
        self.count, self.weight = torch.zeros(()), torch.ones(())

    def loss(self, batch):
        self.count = self.count + self.weight
        return super().loss(batch)


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_tensor_that_a_hook_or_a_callback_assigns_takes_effect_and_is_saved(seeds):
    def build(**more):
        return Counting("CartPole-v1", seeds=seeds, tensor_env=False, **SHORT | more)

    agent = both_ways(build, lambda: After(1, lambda a: setattr(a, "weight", torch.tensor(10.0))))
    assert agent.count.flatten().tolist() == [84] * seeds
    assert Counting.load_from_checkpoint(saved(agent)).member(seeds - 1).count == 84


def test_a_tensor_whose_shape_has_changed_still_loads():
    agent = fit(Counting("CartPole-v1", **SHORT))
    agent.weight = torch.arange(3.0)
    assert Counting.load_from_checkpoint(saved(agent)).weight.tolist() == [0, 1, 2]


class Bonus:
    def __init__(self, env, bonus: float = 0.0, heads: Count = 2, **kwargs):
        super().__init__(env, **kwargs)
        self.bonus, self.heads = bonus, heads


class Mixed(Bonus, DQN):
    pass


class MixedBelow(Bonus, DQN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)


@pytest.mark.parametrize("cls", [Mixed, MixedBelow])
@pytest.mark.parametrize(("args", "kwargs"), [((5.0,), {}), ((), {"bonus": 5.0})])
def test_a_mixins_arguments_are_checked_and_kept(cls, args, kwargs):
    agent = fit(cls("CartPole-v1", *args, **kwargs, **SHORT))
    copies = [agent.best(), agent.member(0), cls.load_from_checkpoint(saved(agent))]
    assert [(twin.bonus, twin.hparams.bonus, twin.hparams.heads) for twin in copies] == [
        (5, 5, 2)
    ] * 3
    with pytest.raises(UsageError, match="heads must be a whole number"):  # annotated as text
        cls("CartPole-v1", heads="many")


def test_a_mixin_still_serves_other_classes():
    class Base:
        def __init__(self, env):
            self.env = env

    class Other(Bonus, Base):
        pass

    assert vars(Other("x", heads="many")) == {"env": "x", "bonus": 0, "heads": "many"}


def test_a_subclass_that_fixes_its_seeds_has_members():
    class Four(DQN):
        def __init__(self):
            super().__init__("CartPole-v1", seeds=4, seed=3, network=features("plain"), **SHORT)

    assert_copies_are_the_agent(fit(Four()))
    one = Four.load_from_checkpoint(saved(Four().member(2)))
    assert (one.seed, one.seeds) == (5, 1)


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_an_id_with_no_version_loads_as_the_version_that_it_meant():
    agent = fit(DQN("CartPole", **SHORT))
    loaded = load(saved(agent))
    assert loaded.task.source == "CartPole-v1"
    assert loaded.score(3).tolist() == agent.score(3).tolist()


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_deepcopy_works_too(name):
    agent = fit(make(name, total_steps=64, max_episode_steps=20))
    assert gap(copy.deepcopy(agent), agent) == 0


def test_the_saved_scaling_is_loaded_unless_another_is_given():
    agent = fit(make("DQN", total_steps=32))
    agent.obs_scaling.scale.fill_(2)
    scales = [
        load(saved(agent), **given).obs_scaling.scale for given in ({}, {"obs_scale": [3] * 4})
    ]
    assert [scale.unique().tolist() for scale in scales] == [[2], [3]]
