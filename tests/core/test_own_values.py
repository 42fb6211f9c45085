"""Any float setting may differ between the seeds of a population."""

import math
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from support import (
    CLOSE,
    EVERY_ALGORITHM,
    REPLAY,
    MellowDQN,
    both_ways,
    fit,
    gap,
    make,
    needs_compiler,
    resumed,
)
from torch import nn

from rl_lightning import DQN, PerSeed, load, study
from rl_lightning.cli.commands import run
from rl_lightning.cli.flags import flags_of
from rl_lightning.core.settings import constructors, signature_of
from rl_lightning.types import UsageError

FLOATS = [
    ("DQN", "lr", (1e-2, 1e-4), {}),
    ("DQN", "gamma", (0.5, 1), {"reward": "env + pole_potential"}),
    ("DQN", "tau", (1, 0.1), {}),
    ("DQN", "epsilon_start", (1, 0.1), {}),
    ("DQN", "epsilon_end", (0, 0.9), {}),
    ("DQN", "epsilon_decay", (0.9, 0.999), {}),
    ("DQN", "max_grad_norm", (1e-7, 10), {}),
    ("DQN", "reward_scale", (1, 100), {}),
    ("DQN", "lr_final_factor", (0, 0.9), {"lr_decay_steps": 100}),
    ("QRDQN", "priority_alpha", (0, 1), {}),
    ("SAC", "initial_alpha", (0.01, 1), {}),
    ("SAC", "target_entropy", (-5, 5), {}),
    ("SAC", "lr", (1e-4, 1e-2), {}),
    ("TD3", "exploration_noise", (0, 1), {}),
    ("TD3", "target_noise", (0, 1), {}),
    ("TD3", "target_noise_clip", (0, 1), {}),
    ("PPO", "clip", (1e-4, 0.3), {}),
    ("PPO", "gamma", (0.5, 0.99), {"reward": "env + acrobot_potential"}),
    ("PPO", "gae_lambda", (0, 1), {}),
    ("PPO", "entropy_weight", (0, 10), {}),
    ("PQN", "q_lambda", (0, 1), {}),
    ("A2C", "value_weight", (0, 5), {}),
    ("A2C", "initial_std", (0.1, 2), {}),
    ("REINFORCE", "gamma", (0.5, 1), {"total_steps": None, "total_episodes": 3}),
]
MIXED = {"lr": PerSeed(1e-2, 1e-3), "gamma": PerSeed(0.9, 0.5), "seeds": 2, "total_steps": 128}
EXPLORING = MIXED | {"epsilon_end": PerSeed(0, 0.9), "lr_final_factor": PerSeed(0.5, 0)}


def assert_each_learns_as_if_alone(build, name, values):
    mixed = fit(build(**{name: PerSeed(*values)}))
    alike = [fit(build(**{name: value})) for value in values]
    for index, value in enumerate(values):
        assert gap(mixed.member(index), alike[index].member(index)) < CLOSE
        assert mixed.member(index).hparams[name] == mixed.member(index).settings[name] == value
    assert gap(mixed.member(1), alike[0].member(1)) > CLOSE


@pytest.mark.parametrize(("algorithm", "name", "values", "more"), FLOATS, ids=str)
def test_each_member_learns_as_it_would_if_all_had_its_value(algorithm, name, values, more):
    def build(**own):
        return make(algorithm, **{"seeds": 2, "total_steps": 128} | more | own)

    assert_each_learns_as_if_alone(build, name, values)


def test_those_are_all_the_built_in_floats():
    hints = {
        name: str(parameter.annotation)
        for cls, *_ in EVERY_ALGORITHM.values()
        for init in constructors(cls)
        for name, parameter in signature_of(init).parameters.items()
        if name in flags_of(cls)
    }
    floats = {name for name, hint in hints.items() if "float" in hint and "Sequence" not in hint}
    assert floats == {name for _, name, *_ in FLOATS}


class Own(DQN):
    """It uses each setting in another of the ways that people do."""

    def __init__(self, env, horizon=10, pull=0.0, fade=1.0, head_lr=1e-3, **kwargs):
        super().__init__(env, gamma=1 - 1 / horizon, **kwargs)
        self.save_hyperparameters()
        self.fade, self.head_lr = fade, head_lr
        self.add_schedule("weight", lambda step: math.exp(-self.fade * step / 100))

    def loss(self, batch):
        loss, metrics = super().loss(batch)
        return loss + self.weight * (self.hparams.pull + 1) * metrics["q"].mean(), metrics

    def configure_optimizers(self):
        *body, weight, bias = self.q.parameters()
        groups = [{"params": body}, {"params": [weight, bias], "lr": self.head_lr}]
        optimizer = torch.optim.AdamW(groups, lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=100)]


OWN = {
    "horizon": (2, 50),
    "pull": (-1, 3),
    "fade": (0, 9),
    "head_lr": (0.01, 0),
    "lr": (1e-3, 0.01),
}


def own(**settings):
    return Own("CartPole-v1", **REPLAY | {"seeds": 2, "total_steps": 128} | settings)


@pytest.mark.parametrize("name", OWN)
def test_a_subclass_has_its_own_settings(name):
    assert_each_learns_as_if_alone(own, name, OWN[name])


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO"])
def test_compiled_means_the_same(name):
    settings = (EXPLORING if name == "DQN" else MIXED) | {"tensor_env": True}
    assert not both_ways(lambda **mode: make(name, **settings, **mode)).session.engine.refused


def test_a_subclass_compiles():
    settings = {name: PerSeed(*values) for name, values in OWN.items()} | {"tensor_env": True}
    assert not both_ways(lambda **mode: own(**settings, **mode)).session.engine.refused


@needs_compiler
@pytest.mark.slow
def test_real_kernels_scale_each_step():
    eager, compiled = (fit(make("DQN", **EXPLORING, compile=x)) for x in (False, True))
    for agent in (eager, compiled):
        before = make("DQN", **EXPLORING).q[0].weight
        moved = (agent.q[0].weight - before).abs().mean((1, 2))
        assert 4 < moved[0] / moved[1] < 25


def test_checkpoints_and_logs_keep_the_values():
    settings = EXPLORING | {"lr_decay_steps": 200}
    agent = fit(make("DQN", **settings), logger=CSVLogger("logs"))
    assert gap(resumed(lambda: make("DQN", **settings)), agent) == 0
    agent.trainer.save_checkpoint("all.ckpt")
    assert "lr: PerSeed(0.01, 0.001)" in Path(agent.logger.log_dir, "hparams.yaml").read_text()
    assert load("all.ckpt").settings["lr"] == MIXED["lr"] and agent.best().lr.shape == (2,)
    one = load("all.ckpt").member(1)
    assert (one.lr, one.gamma, one.epsilon.item()) == (1e-3, 0.5, pytest.approx(1 - 0.1 * 0.64))
    fit(one).trainer.save_checkpoint("one.ckpt")
    assert (load("one.ckpt").lr, load("one.ckpt").gamma) == (1e-3, 0.5)
    assert one.export()(torch.zeros(1, 4)).shape == (1,)
    with pytest.raises(UsageError, match="gamma was"):
        fit(make("DQN", **settings | {"gamma": PerSeed(0.5, 0.9)}), resume="all.ckpt")


def test_a_flag_and_the_config_that_it_leaves(tmp_path):
    flags = "--seeds 2 --total_steps 64 --compile false --media false --eval_episodes 1"
    run(["train", "dqn", "CartPole-v1", "--gamma", "PerSeed(0.9, .5)", *flags.split()])
    folder = tmp_path / "lightning_logs/dqn_CartPole-v1"
    run(["train", "--config", str(folder / "version_0/config.yaml")])
    assert load(folder / "version_1/checkpoints/last.ckpt").member(1).gamma == 0.5


def test_one_value_is_a_float():
    assert MellowDQN("CartPole-v1", PerSeed(2), lr=PerSeed(0.1)).omega == 2.0


class Shaped(DQN):
    def __init__(self, env, width=8, share=1.0, dropout=0.0, listed=0.0, decay=0.0, **kwargs):
        super().__init__(env, **kwargs)
        self.width, self.share, self.dropout = width, share, dropout
        self.weights, self.decay = [1.0, listed], decay

    def build_networks(self):
        super().build_networks()
        self.more = nn.Sequential(nn.Linear(self.width, int(8 * self.share)))
        self.more.append(nn.Dropout(self.dropout))

    def configure_optimizers(self):
        return torch.optim.Adam(self.q.parameters(), weight_decay=self.decay)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"batch_size": PerSeed(16, 32)}, "batch_size can't be a PerSeed"),
        ({"hidden_sizes": [PerSeed(16, 32)]}, "part of hidden_sizes can't be a PerSeed"),
        ({"env_kwargs": {"g": PerSeed(1, 2)}}, "part of env_kwargs can't be a PerSeed"),
        ({"width": PerSeed(4, 8)}, "width can't be a PerSeed"),
        ({"share": PerSeed(0.5, 1), "lr": PerSeed(1, 2)}, "^share can't be a PerSeed"),
        ({"dropout": PerSeed(0, 0.5)}, "dropout can't be a PerSeed"),
        ({"listed": PerSeed(0, 0.5)}, "listed can't be a PerSeed: it changes weights"),
        ({"decay": PerSeed(0, 0.5)}, "decay can't be a PerSeed.*not weight_decay"),
        ({"gamma": PerSeed(0.9, 1.1)}, "gamma must be a number from 0 to 1, not 1.1"),
        ({"lr": PerSeed(1, 2, 3)}, "lr has values for 3 seed.*set seeds=3"),
    ],
    ids=str,
)
def test_what_cannot_differ_is_refused_by_name(settings, words):
    with pytest.raises(UsageError, match=words):
        fit(Shaped("CartPole-v1", seeds=2, total_steps=32, **settings))


def test_where_else_it_is_refused():
    with pytest.raises(UsageError, match="Rprop, a step is not in proportion"):
        fit(make("DQN", optimizer=torch.optim.Rprop, **MIXED))
    with pytest.raises(UsageError, match="lr can differ between seeds only"):
        make("DQN", **MIXED).lr = 0.1
    with pytest.raises(UsageError, match="an arm.*lr"):
        study.compare("CartPole-v1", ["env", "2*env"], seeds=2, lr=PerSeed(1, 2))
