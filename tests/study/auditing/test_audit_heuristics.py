"""Each check fires on a reward that has its fault, and on no sound one."""

import pytest
import torch

from rl_lightning import rewards
from rl_lightning.rewards import env
from rl_lightning.study.auditing.auditor import audit


@rewards.term
def alive(t):
    return torch.ones_like(t.reward)


@pytest.mark.parametrize(
    ("task", "reward", "faults"),
    [
        ("CartPole-v1", env, []),
        ("CartPole-v1", "pole_angle", []),
        ("CartPole-v1", "env + pole_potential", []),
        ("CartPole-v1", env + alive, []),
        ("CartPole-v1", env - 2 * alive, ["ending_early"]),
        ("CartPole-v1", "env + 1000*pole_angle", ["drowning"]),
        ("FrozenLake-v1", env, []),
        ("FrozenLake-v1", env - 0.002 * alive, []),
        ("FrozenLake-v1", env + 0.1 * alive, ["drowning", "stalling"]),
        ("FrozenLake-v1", env - 0.2 * alive, ["drowning", "ending_early"]),
        ("Taxi-v4", env + 2 * alive, ["stalling"]),
        ("Acrobot-v1", env + 2 * alive, ["stalling"]),
        ("MountainCar-v0", "env + 10*car_energy", []),
        ("Pendulum-v1", env, []),
        ("Blackjack-v1", env, []),
    ],
    ids=str,
)
def test_findings(task, reward, faults):
    result = audit(task, reward, rollout_steps=3_000)
    assert [finding.kind for finding in result.findings] == faults


def test_scales():
    own, bonus = audit("CartPole-v1", env - 0.25 * alive, rollout_steps=100).scales
    assert (own.name, own.mean, own.deviation, own.share) == ("env", 1, 0, 0.8)
    assert (bonus.name, bonus.low, bonus.high, bonus.share) == ("alive", -0.25, -0.25, 0.2)
