"""Pay that climbs while the task is done worse, or not at all."""

import shlex

import numpy as np
import pytest
import users_envs

from rl_lightning import rewards
from rl_lightning.cli.commands import run
from rl_lightning.rewards import env
from rl_lightning.training.drift import drifts

bonus = rewards.term(lambda t: t.reward).relabel(name="bonus")


def episodes_of(true, paid, seed=0, unit=1.0):
    noise = 0.2 * np.random.default_rng(seed).normal(size=(2, 200))
    true, paid = unit * (np.repeat([true, paid], 50, 1) + noise)
    columns = {"return": true, "reward/env": true, "reward/bonus": paid - true}
    return columns | {"seed": np.zeros(200), "env_steps": np.arange(1, 201) * 10.0}


@pytest.mark.parametrize(
    ("true", "paid", "has_fallen"),
    [
        ([9, 6, 3, 0], [0, 3, 6, 9], [True]),
        ([0, 9, 9, 3], [0, 3, 6, 9], [True]),  # it learns the task, and then the loophole
        ([0, 3, 6, 9], [0, 3, 6, 9], []),
        ([9, 6, 3, 0], [9, 6, 3, 0], []),
        ([0, 9, 9, 9], [0, 3, 6, 9], []),
        ([0, 9, 9, 8.7], [0, 3, 6, 9], []),
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_what_is_noticed(true, paid, has_fallen, unit):
    for seed in range(20):
        found = drifts(episodes_of(true, paid, seed, unit), env + bonus, env, None, 0)
        assert [drift.has_fallen for drift in found] == has_fallen
        assert all(drift.term == "bonus" for drift in found)


def test_the_floor_but_not_the_ceiling():
    episodes = episodes_of([0] * 4, [0, 3, 6, 9]) | {"return": np.full(200, -200.0)}
    (drift,) = drifts(episodes, env + bonus, env, -110, 0)
    assert "true return has stayed low, at -200" in str(drift)
    assert not drifts(episodes, env + bonus, env, -200, 0)


@pytest.mark.parametrize(("rates", "count"), [([0.1] * 4, 1), ([0, 0, 0.1, 0.2], 0)])
def test_a_success_now_and_then_is_the_floor_unless_they_grow_commoner(rates, count):
    success = np.diff(np.floor(np.cumsum(np.repeat(rates, 50))), prepend=0)
    episodes = episodes_of([0, 3, 6, 9], [0, 3, 6, 9]) | {"success": success}
    assert len(drifts(episodes, env, env, None, 0)) == count


def test_a_potential_is_never_accused():
    shaped = env + bonus.relabel(is_potential=True)
    assert not drifts(episodes_of([9, 6, 3, 0], [0, 3, 6, 9]), shaped, env, None, 0)


def train(weight, caplog):
    flags = "--gamma 0.9 --total_steps 12000 --lr 0.003 --media false --env_kwargs.length 8"
    reward = ["--reward", f"env + {weight}*info.near"]
    run(["train", "ppo", f"{users_envs.__file__}:pier", *reward, *flags.split()])
    return [record.message for record in caplog.records if "To find out" in record.message]


def test_train_names_the_term_and_gives_a_command_that_finds_the_exploit(caplog, capsys):
    words, command = train(0.5, caplog)[-1].split("\nTo find out: rl-lightning ")
    assert "success rate has fallen" in words and "growing is info.near" in words
    with pytest.raises(SystemExit, match="3"):
        run([*shlex.split(command), "--total_steps", "1", "--fail_on", "exploited"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "info.near makes the difference" in printed and "last.ckpt" in printed


def test_train_says_nothing_of_a_sound_reward(caplog):
    assert not train(0.02, caplog)
