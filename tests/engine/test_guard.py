"""A trace never freezes what an eager run would see change."""

import array
import collections
import contextvars
import ctypes
import dataclasses
import datetime
import enum
import functools
import itertools
import logging
import operator
import os
import random
import sys
import threading
import types
from pathlib import Path
from random import gauss

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning import Callback
from support import REPLAY, After, MellowDQN, both_ways, fit, gap, make
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rl_lightning import DQN, rewards
from rl_lightning.algorithms import Periodic
from rl_lightning.callbacks import Checkpoints
from rl_lightning.engine.compiler import guard
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.types import StaleTraceError, UsageError

SHORT = {"total_steps": 160, "tensor_env": True}
CALLS = []


class Unruly(DQN):
    """Its bootstrap is scaled by `quirk(self, q)`."""

    def __init__(self, env, quirk, **kwargs):
        super().__init__(env, **kwargs)
        self.quirk, self.calls, self.rng = quirk, 0, np.random.default_rng(0)
        self.register_buffer("counter", torch.zeros(()))
        random.seed(0)
        CALLS.clear()

    def next_value(self, batch):
        q = self.q_target(batch.next_obs).amax(-1)
        return q * self.quirk(self, q)


def counts(agent, q):
    agent.calls += 1
    return 1 + agent.calls


QUIRKS = {
    "`.item()` or an `if`": lambda agent, q: 5 if q.mean() > 0 else -5,
    "by `tolist`": lambda agent, q: q.tolist()[0],
    "boolean mask": lambda agent, q: q[q > 0].sum(),
    "prints": lambda agent, q: print("here") or 1,
    "logs by itself": lambda agent, q: logging.getLogger("mine").debug("here") or 1,
    "Python state: calls": counts,
    "Python state: CALLS": lambda agent, q: CALLS.append(0) or len(CALLS),
    "outside torch: `rng`": lambda agent, q: 9 * agent.rng.uniform(),
    "random numbers outside torch": lambda agent, q: 9 * random.random(),
    "`env_steps`": lambda agent, q: agent.env_steps,
    "`global_step`": lambda agent, q: agent.global_step,
}


@pytest.mark.parametrize("reason", QUIRKS)
def test_a_hook_that_cant_be_traced_runs_eagerly_and_says_so_once(reason, caplog):
    agent = both_ways(lambda **mode: Unruly("CartPole-v1", QUIRKS[reason], **SHORT | REPLAY | mode))
    assert list(agent.session.engine.refused) == ["loss"]
    (message,) = caplog.messages
    assert reason in message and "test_guard.py" in message


def test_a_counter_in_a_buffer_traces_and_keeps_counting():
    def quirk(agent, q):
        return agent.counter.add_(1)

    agent = both_ways(lambda **mode: Unruly("CartPole-v1", quirk, **SHORT | REPLAY | mode))
    assert agent.counter == 20 and not agent.session.engine.refused


@pytest.mark.parametrize(("changes", "refused"), [(1, False), (99, True)])
def test_a_value_that_a_callback_changes_never_freezes(changes, refused):
    class Anneal(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            agent.omega *= 0.3 if trainer.global_step <= changes else 1

    settings = REPLAY | {"total_steps": 256, "tensor_env": True}
    agent = both_ways(lambda **mode: MellowDQN("CartPole-v1", 50, **settings | mode), Anneal)
    assert bool(agent.session.engine.refused) == refused


def test_a_module_hook_that_a_callback_adds_and_removes_never_freezes():
    class Dampen(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            if trainer.global_step == 2:
                self.handle = agent.q[0].register_forward_hook(lambda _, x, y: 0.1 * y)
            elif trainer.global_step == 4:
                self.handle.remove()

    agent = both_ways(lambda **mode: make("DQN", total_steps=256, tensor_env=True, **mode), Dampen)
    assert agent.session.learner.steps[0].retraces == 2 and not agent.session.engine.refused


def test_a_module_hook_that_keeps_what_it_sees_sees_every_call():
    seen = []

    def build(**mode):
        agent, own = make("DQN", **SHORT, **mode), []
        agent.q_target.register_forward_hook(lambda _, x, y: own.append(y))
        seen.append(own)
        return agent

    assert list(both_ways(build).session.engine.refused) == ["loss"]
    assert len(seen[0]) == len(seen[1]) == 20


def test_a_value_that_a_reward_reads_never_freezes():
    knobs = {}

    class Curriculum(Callback):
        def on_train_batch_end(self, trainer, *_):
            knobs["bonus"] = -50.0 * (trainer.global_step > 1)

    def build(**mode):
        knobs["bonus"] = 0.0
        return make(
            "DQN", reward=rewards.term(lambda t: t.reward + knobs["bonus"]), **SHORT, **mode
        )

    assert both_ways(build, Curriculum).session.episodes.table()["shaped_return"][-1] < 0


def test_a_hook_that_cant_be_batched_is_named():
    agent = Unruly("CartPole-v1", lambda agent, q: q.mean().item(), seeds=2, **SHORT, **REPLAY)
    with pytest.raises(UsageError, match=r"test_guard.py:\d+\) can't be batched over seeds"):
        fit(agent)


# Places for a number: each gives a way to read it and a way to write it.

GLOBAL = 0.0


def in_a_global():
    return lambda: GLOBAL, functools.partial(operator.setitem, globals(), "GLOBAL")


def in_a_cell():
    value = None

    def write(new):
        nonlocal value
        value = new

    return lambda: value, write


def in_a_default():
    def read(value=None):
        return value

    return read, lambda new: setattr(read, "__defaults__", (new,))


def as_attribute(holder):
    return lambda: holder.value, functools.partial(setattr, holder, "value")


def as_item(holder, key=0):
    return lambda: float(holder[key]), functools.partial(operator.setitem, holder, key)


def under_a_built_name(holder):
    return lambda part="ue": getattr(holder, "val" + part), as_attribute(holder)[1]


def in_a_class_under_its_instance():
    cls = type("Holder", (), {})
    return as_attribute(cls())[0], as_attribute(cls)[1]


def in_a_set():
    holder = set()
    return lambda: max(holder), lambda new: holder.clear() or holder.add(new)


def in_an_enum():
    holder, kinds = [None], enum.Enum("Kinds", {"A": 0.5, "B": -9.0})
    return lambda: holder[0].value, lambda new: holder.__setitem__(0, kinds(new))


def in_a_tensor(replace):
    holder = [torch.zeros(())]
    write = holder[0].fill_
    if replace == "object":
        write = lambda new: holder.__setitem__(0, torch.tensor(new))  # noqa: E731
    elif replace == "data":
        write = lambda new: setattr(holder[0], "data", torch.tensor(new))  # noqa: E731
    return lambda: holder[0], write


def in_a_copied_tensor():
    tensor = torch.zeros(())
    return lambda: torch.tensor([tensor])[0], tensor.fill_


def in_a_context():
    variable = contextvars.ContextVar("value")
    return variable.get, variable.set


def in_the_environment():
    return lambda: float(os.environ["KNOB"]), lambda new: os.environ.update(KNOB=str(new))


def in_a_file():
    return lambda: float(Path("knob").read_text()), lambda new: Path("knob").write_text(str(new))


def through_an_import():
    def read():
        from knobs import value

        return value

    return read, as_attribute(sys.modules.setdefault("knobs", types.ModuleType("knobs")))[1]


def through_asdict():
    holder = dataclasses.make_dataclass("Holder", ["value"])(0)
    return lambda: sum(dataclasses.asdict(holder).values()), as_attribute(holder)[1]


GUARDED = {
    "global": in_a_global,
    "cell": in_a_cell,
    "default": in_a_default,
    "instance": lambda: as_attribute(type("Holder", (), {})()),
    "slots": lambda: as_attribute(type("Holder", (), {"__slots__": ["value"]})()),
    "class": lambda: as_attribute(type("Holder", (), {})),
    "class under its instance": in_a_class_under_its_instance,
    "library's class": lambda: as_attribute(type("Holder", (), {"__module__": "torch.nn"})),
    "module": lambda: as_attribute(types.ModuleType("mine")),
    "function's attribute": lambda: as_attribute(lambda: None),
    "namespace": lambda: as_attribute(types.SimpleNamespace()),
    "layer": lambda: as_attribute(nn.ReLU()),
    "tensor's attribute": lambda: as_attribute(torch.zeros(1)),
    "dict": lambda: as_item({}),
    "far down a list": lambda: as_item([0.0] * 1_000, 999),
    "deque": lambda: as_item(collections.deque([0.0])),
    "array": lambda: as_item(np.zeros(3), 2),
    "set": in_a_set,
    "enum": in_an_enum,
    "environment": in_the_environment,
    **{
        f"tensor, {how}": functools.partial(in_a_tensor, how) for how in ("value", "object", "data")
    },
}
UNGUARDED = {
    "built name": lambda: under_a_built_name(types.SimpleNamespace()),
    "ctypes": lambda: as_attribute(ctypes.c_double()),
    "thread-local": lambda: as_attribute(threading.local()),
    "C array": lambda: as_item(array.array("d", [0])),
    "huge list": lambda: as_item([0.0] * 100_000, 99_999),
    "huge array": lambda: as_item(np.zeros(10**6), 9),
    "array of objects": lambda: as_item(np.zeros(1, object)),
    "copied tensor": in_a_copied_tensor,
    "context": in_a_context,
    "file": in_a_file,
    "import": through_an_import,
    "asdict": through_asdict,
}

# Ways from a hook to such a reader.


def by_an_inner_function(read):
    def outer():
        def inner():
            return read()

        return inner()

    return outer


def by_a_member(kind, use):
    def wrap(read):
        holder = type("Holder", (), {"get": kind(lambda *_: read())})()
        return lambda: use(holder)

    return wrap


WAYS = [
    by_an_inner_function,
    lambda read: lambda: sum(read() for _ in range(1)),
    lambda read: lambda: [read() for _ in range(1)][0],
    lambda read: functools.partial(lambda f: f(), read),
    lambda read: functools.partial(lambda table: table["a"][0](), {"a": (read,)}),
    lambda read: torch.no_grad()(lambda: read()),
    lambda read: type("Holder", (), {"__call__": lambda _: read()})(),
    lambda read: type("Holder", (), {"get": lambda _: read()})().get,
    by_a_member(staticmethod, lambda holder: holder.get()),
    by_a_member(classmethod, lambda holder: holder.get()),
    by_a_member(property, lambda holder: holder.get),
]


class Scaled(DQN):
    def __init__(self, env, read, where, **kwargs):
        super().__init__(env, **kwargs)
        self.read, self.where = read, where

    def next_value(self, batch):
        return super().next_value(batch) + (self.read() if self.where == "loss" else 0)

    def q_values(self, obs):
        bias = self.read() if self.where == "acting" else 0
        return super().q_values(obs) + bias * torch.arange(2)


@pytest.mark.parametrize("place", GUARDED | UNGUARDED)
def test_a_value_reached_in_a_random_way_and_changed_at_a_random_block_takes_effect(
    place, monkeypatch
):
    monkeypatch.setenv("KNOB", "")
    rng = random.Random(place)
    read, write = (GUARDED | UNGUARDED)[place]()
    for way in rng.choices(WAYS, k=rng.randint(1, 3)):
        read = way(read)
    block, where = rng.randint(1, 4), rng.choice(["loss", "loss", "acting", "reward"])

    def build(**mode):
        write(0.5)
        reward = (lambda t: t.reward * read()) if where == "reward" else "env"
        settings = REPLAY | {"total_steps": 192, "epsilon_start": 0.3, "tensor_env": False}
        return Scaled("CartPole-v1", read, where, reward=reward, **settings | mode)

    traced = both_ways(build, lambda: After(block, lambda _: write(-9.0)))
    assert gap(traced, fit(build(compile=False))) > 1e-3  # so the change mattered
    assert bool(traced.session.engine.refused) == (place in UNGUARDED and where != "reward")


GENERATOR, NUMPY, TICKS = torch.Generator(), np.random.default_rng(), itertools.count()
DRAWS = {
    "imported name": lambda q: torch.tensor([gauss(0, 9) for _ in range(len(q))]),
    "rarely": lambda q: 99 * (random.random() < 0.2),
    "NumPy's global": lambda q: torch.from_numpy(np.random.normal(0, 9, len(q))).float(),
    "torch.Generator": lambda q: 9 * torch.randn(len(q), generator=GENERATOR),
    "reseeding": lambda q: torch.manual_seed(1) and 9 * torch.randn(len(q)),
    "iterator": lambda q: next(TICKS) * 0,
    "clock": lambda q: datetime.datetime.now().second * 0,
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness_outside_torchs_own_stream_is_drawn_afresh(name):
    def build(**mode):
        np.random.seed(0)
        GENERATOR.manual_seed(0)
        return Unruly("CartPole-v1", lambda _, q: DRAWS[name](q), **SHORT | REPLAY | mode)

    assert list(both_ways(build).session.engine.refused) == ["loss"]


HOOKS = {
    "forward, on a layer": lambda a: a.q[0].register_forward_hook(lambda _, x, y: -y),
    "before forward, on a network": lambda a: a.q.register_forward_pre_hook(lambda _, x: -x[0]),
    "backward": lambda a: a.q[2].register_full_backward_pre_hook(lambda _, g: (-g[0],)),
    "on all modules": lambda a: nn.modules.module.register_module_forward_hook(lambda _, x, y: -y),
    "on a tensor": lambda a: a.q[0].weight.register_hook(lambda g: -g),
    "on the optimizer": lambda a: a.trainer.optimizers[0].register_step_pre_hook(turn_round),
    "on all optimizers": lambda a: register_optimizer_step_pre_hook(turn_round),
}


def turn_round(optimizer, *_):
    for parameter in optimizer.state:
        parameter.grad.neg_()


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_that_is_added_during_a_fit_runs(kind):
    class Hook(After):
        def on_train_end(self, *_):
            self.handle.remove()

    def callback():
        hook = Hook(2, lambda agent: setattr(hook, "handle", HOOKS[kind](agent)))
        return hook

    traced = both_ways(lambda **mode: make("DQN", **SHORT, **mode), callback)
    assert gap(traced, fit(make("DQN", **SHORT))) > 1e-3


CHANGES = {
    "a layer": lambda agent: agent.q.__setitem__(1, nn.Tanh()),
    "a method": lambda agent: setattr(agent, "next_value", lambda batch: 9 + batch.reward),
    "a forward": lambda agent: setattr(agent.q[1], "forward", torch.sin),
    "a buffer": lambda agent: setattr(agent.obs_scaling, "scale", torch.full([1, 4], 0.01)),
    "a class": lambda agent: setattr(
        agent, "__class__", type("Other", (DQN,), {"next_value": lambda _, batch: 9 + batch.reward})
    ),
    "the betas": lambda agent: agent.trainer.optimizers[0].param_groups[0].update(betas=(0.1, 0.2)),
    "the optimizer's state": lambda agent: agent.trainer.optimizers[0].state.clear(),
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_part_of_the_agent_that_is_replaced_during_a_fit_takes_effect(part):
    settings = SHORT | {"lr": 0.01}
    traced = both_ways(
        lambda **mode: make("DQN", **settings, **mode), lambda: After(2, CHANGES[part])
    )
    assert gap(traced, fit(make("DQN", **settings))) > 1e-4 and not traced.session.engine.refused


def test_a_value_that_periodic_work_changes_takes_effect_within_the_block():
    class Cooling(MellowDQN):
        def periodic(self):
            return [*super().periodic(), Periodic(self.cool, 48)]

        def cool(self):
            self.omega *= 0.1

    both_ways(lambda **mode: Cooling("CartPole-v1", 50, **SHORT | REPLAY | mode))


def test_a_value_that_the_env_changes_takes_effect_at_the_next_step():
    side = [0]

    class Shifting(gym.Wrapper):
        def step(self, action):
            self.steps = getattr(self, "steps", 0) + 1
            side[0] = 99 * (self.steps > 75)
            return super().step(action)

    def build(**mode):
        side[0] = 0
        settings = REPLAY | {"total_steps": 160, "epsilon_start": 0.0} | mode
        return Scaled(
            lambda: Shifting(gym.make("CartPole-v1")), lambda: side[0] - 50, "acting", **settings
        )

    both_ways(build)


def test_weights_that_a_hook_replaces_through_data_are_followed():
    class Soft(DQN):
        def after_update(self):
            for old, new in zip(self.q_target.parameters(), self.q.parameters()):
                old.data = 0.5 * old.data + 0.5 * new.data

    both_ways(lambda **mode: Soft("CartPole-v1", lr=0.05, **SHORT | REPLAY | mode))


def test_ordinary_python_in_a_hook_compiles():
    @dataclasses.dataclass
    class Config:
        weights: tuple = (0.5, 0.25)

    class Tidy(DQN):
        def __init__(self, env, **kwargs):
            super().__init__(env, **kwargs)
            self.config, self.log_file = Config(), sys.stderr

        def next_value(self, batch):
            q = self.q_target(batch._replace(obs=None).next_obs) * getattr(self, "absent", 1.0)
            policy = torch.distributions.Categorical(logits=q, validate_args=False)
            bonus = sum(w * policy.entropy() for w in self.config.weights) / np.log(len(q[0]))
            return (
                nn.functional.softplus(q).amax(-1) + bonus + torch.tensor(np.pi, device=self.device)
            )

    assert not both_ways(
        lambda **mode: Tidy("CartPole-v1", **SHORT | REPLAY | mode)
    ).session.engine.refused


@pytest.mark.parametrize(
    ("settings", "block", "caught_by"),
    [
        ({"total_steps": 1_600}, 3, 17),  # now and then
        ({"total_steps": 1_600, "eval_every": 160}, 3, 5),
        ({"total_steps": 192}, 3, 6),  # as training ends
    ],
)
def test_the_net_stops_a_run_whose_guard_has_missed_a_change(
    settings, block, caught_by, monkeypatch
):
    monkeypatch.setattr(guard.Guard, "changed", lambda _: None)
    agent = MellowDQN("CartPole-v1", **REPLAY | settings | {"compile": True})
    with without_compiler(), pytest.raises(StaleTraceError, match="loss no longer computes"):
        fit(agent, After(block, lambda agent: vars(agent).update(omega=1.0)))
    assert block < agent.env_steps // 32 <= caught_by


def test_no_checkpoint_holds_what_was_trained_on_a_stale_value(monkeypatch):
    monkeypatch.setattr(guard.Guard, "changed", lambda _: None)
    agent = MellowDQN("CartPole-v1", **REPLAY | {"compile": True})

    class Late(Callback):
        def on_train_batch_start(self, trainer, agent, *_):
            vars(agent)["omega"] = 1.0 if agent.env_steps >= 96 else 5.0

    with without_compiler(), pytest.raises(StaleTraceError):
        fit(agent, Late(), Checkpoints(".", every_seconds=0))
    assert MellowDQN.load_from_checkpoint("last.ckpt").env_steps == 96


def test_verifying_leaves_a_run_as_it_was():
    def run(*callbacks):
        agent = MellowDQN("CartPole-v1", prioritized=True, **SHORT | REPLAY | {"compile": True})
        with without_compiler():
            return fit(agent, *callbacks)

    assert gap(run(), run(Checkpoints(".", every_seconds=0))) == 0
