"""What a callback does to an agent during a fit takes effect everywhere, or raises."""

import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from support import EVERY_ALGORITHM, REPLAY, After, MellowDQN, both_ways, fit, gap, make

from rl_lightning import load, rewards
from rl_lightning.core.assignments import ASSIGNABLE
from rl_lightning.engine.compiler.accelerate import without_compiler
from rl_lightning.types import UsageError

SHORT = {"total_steps": 160, "tensor_env": True}
ASSIGNED = {
    "PQN": {"q_lambda": 0.1},
    "DQN": {"lr": 0.02, "max_grad_norm": 1e-9, "tau": 0.1, "target_sync": 16, "error": "huber"},
    "SAC": {"lr": 0.02, "tau": 0.9, "target_entropy": 5.0},
    "TD3": {
        "policy_delay": 3,
        "exploration_noise": 1.0,
        "target_noise": 0.0,
        "target_noise_clip": 0.0,
    },
    "PPO": {
        "gamma": 0.5,
        "entropy_weight": 1.0,
        "value_weight": 0.0,
        "gae_lambda": 0.1,
        "clip": 1e-4,
        "normalize_advantage": False,
    },
}
OF_THE_RUN = {"total_steps", "total_episodes", "eval_every", "check_finite", "reward"}


def assigning(**settings):
    return lambda agent: [setattr(agent, name, value) for name, value in settings.items()]


def test_every_assignable_setting_is_tried_here():
    assert {name for settings in ASSIGNED.values() for name in settings} | OF_THE_RUN == ASSIGNABLE


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [(name, *item) for name in ASSIGNED for item in ASSIGNED[name].items()],
)
def test_a_setting_assigned_as_a_fit_begins_is_as_good_as_one_that_it_was_built_with(
    name, setting, value
):
    class AtStart(After):
        def on_train_start(self, trainer, agent):
            setattr(agent, setting, value)

    settings = SHORT | ({"reward": "env + acrobot_potential"} if name == "PPO" else {})
    built = fit(make(name, **settings, **{setting: value}))
    assert gap(fit(make(name, **settings), AtStart(None, None)), built) == 0
    assert gap(fit(make(name, **settings)), built) > 0


@pytest.mark.parametrize("name", ASSIGNED)
def test_settings_assigned_midway_reach_traces_copies_checkpoints_and_resumes(name):
    def change():
        return After(2, assigning(**ASSIGNED[name]))

    agent = both_ways(lambda **mode: make(name, **SHORT, **mode), change)
    assert not agent.session.engine.refused
    fit(make(name, **SHORT), change(), max_steps=3).trainer.save_checkpoint("part.ckpt")
    resumed = fit(make(name, **SHORT), resume="part.ckpt")
    assert gap(resumed, fit(make(name, **SHORT), change())) == 0
    for copy in (agent.member(0), agent.best(), load("part.ckpt"), resumed):
        assert {key: getattr(copy, key) for key in ASSIGNED[name]} == ASSIGNED[name]


def test_the_runs_own_settings_can_be_assigned():
    agent = fit(make("DQN", total_steps=96), After(1, assigning(total_steps=192, eval_every=64)))
    assert agent.session.best.steps == [[64], [128], [192]]


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_every_other_setting_is_refused_by_name(name):
    agent = fit(make(name), max_steps=1)
    fixed = (
        agent.settings.keys() - ASSIGNABLE
        | {"reward"}
        | ({"gamma"} if "buffer_size" in agent.settings else set())
    )
    for setting in fixed:
        with pytest.raises(UsageError, match=f"{setting} can't be assigned"):
            setattr(agent, setting, agent.settings[setting])
    with pytest.raises(UsageError, match="lr must be a number above 0"):
        agent.lr = -1


def test_before_training_the_reward_and_gamma_can_be_assigned():
    agent = make("DQN", total_steps=96)
    agent.reward, agent.gamma = "env + pole_potential", 0.5
    built = make("DQN", total_steps=96, reward=rewards.env + rewards.pole_potential, gamma=0.5)
    assert gap(fit(agent), fit(built)) == 0 and str(agent.member(0).reward) == str(built.reward)


def test_a_subclasss_own_setting_travels_with_it():
    agent = fit(MellowDQN("CartPole-v1", total_steps=96, **REPLAY), After(1, assigning(omega=2.0)))
    agent.trainer.save_checkpoint("last.ckpt")
    assert agent.best().omega == MellowDQN.load_from_checkpoint("last.ckpt").omega == 2


def test_a_resume_refuses_a_setting_that_was_assigned_otherwise():
    fit(make("DQN", total_steps=64)).trainer.save_checkpoint("last.ckpt")
    agent = make("DQN")
    agent.lr = 0.5
    with pytest.raises(UsageError, match="lr was 0.001 and is now 0.5"):
        fit(agent, resume="last.ckpt")


def add_group(agent):
    agent.q[0].requires_grad_(True)
    agent.trainer.optimizers[0].add_param_group({"params": agent.q[0].parameters(), "lr": 0.01})


THAWS = {
    "freeze": lambda agent: agent.q[0].requires_grad_(False),
    "freeze all": lambda agent: agent.requires_grad_(False),
    "unfreeze": lambda agent: agent.q[0].requires_grad_(True),
    "unfreeze into a new group": add_group,
}


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("how", THAWS)
def test_a_layer_stops_or_starts_moving_in_the_next_block_and_stays_so_on_resuming(how, seeds):
    def build(**more):
        agent = make("DQN", seeds=seeds, lr_decay_steps=500, **SHORT | more)
        agent.q[0].requires_grad_(how.startswith("freeze"))
        return agent

    agent, then = both_ways(build, lambda: After(2, THAWS[how])), fit(build(), max_steps=2)
    assert torch.allclose(agent.q[0].weight, then.q[0].weight, atol=1e-5) == how.startswith(
        "freeze"
    )
    assert not agent.session.engine.refused
    for blocks in (2, 3):
        with without_compiler():
            part = fit(build(compile=True), After(2, THAWS[how]), max_steps=blocks)
            part.trainer.save_checkpoint("part.ckpt")
            assert gap(fit(build(compile=True), resume="part.ckpt"), agent) == 0


def test_lightnings_finetuning_callback_works_and_resumes():
    class Thaw(BaseFinetuning):
        def freeze_before_training(self, agent):
            self.freeze(agent.q[0])

        def finetune_function(self, agent, epoch, optimizer):
            if epoch == 1:
                self.unfreeze_and_add_param_group(agent.q[0], optimizer)

    def build(steps):
        return make("DQN", total_steps=steps, eval_every=64)

    straight = fit(build(256), Thaw())
    assert not torch.equal(straight.q[0].weight, build(1).q[0].weight)
    fit(build(192), Thaw()).trainer.save_checkpoint("part.ckpt")
    assert gap(fit(build(256), Thaw(), resume="part.ckpt"), straight) == 0


def test_a_layer_that_is_unfrozen_between_fits_moves():
    agent = make("DQN", total_steps=64)
    agent.q[0].requires_grad_(False)
    before = fit(agent).q[0].weight.clone()
    agent.q[0].requires_grad_(True)
    agent.total_steps = 128
    assert not torch.equal(fit(agent).q[0].weight, before)


@pytest.mark.parametrize("way", ["resume", "fit again", "callback"])
def test_a_larger_budget_stretches_a_decay_that_it_would_outlast(way):
    def build(steps):
        return make("PPO", total_steps=steps, lr_decay_steps=128)

    rates = []
    watch = After(6, lambda agent: rates.append(agent.trainer.optimizers[0].param_groups[0]["lr"]))
    if way == "callback":
        fit(build(128), After(2, assigning(total_steps=384)), watch)
    elif way == "resume":
        fit(build(128)).trainer.save_checkpoint("last.ckpt")
        fit(build(384), resume="last.ckpt", max_steps=5).trainer.save_checkpoint("last.ckpt")
        fit(build(384), watch, resume="last.ckpt")
    else:
        agent, watch.blocks = fit(build(128)), 2
        agent.total_steps = 384
        fit(agent, watch)
    assert rates == [pytest.approx(1e-3 * (1 - 192 / 384))]


@pytest.mark.parametrize(("budget", "plan"), [(64, 20_000), (80_000, 80_000)])
def test_by_default_the_rate_falls_over_the_budget_from_what_a_callback_set(budget, plan):
    def halve(agent):
        agent.trainer.optimizers[0].param_groups[0]["lr"] /= 2

    agent = fit(make("PPO", total_steps=budget), After(1, halve), max_steps=2)
    rate = agent.trainer.optimizers[0].param_groups[0]["lr"]
    assert rate == pytest.approx(0.5e-3 * (1 - 64 / plan))
