import pytest
import torch

from rl_lightning import DQN, PPO, SAC
from rl_lightning.training import plan


@pytest.mark.parametrize(
    ("cls", "env", "settings", "short", "long"),
    [
        (DQN, "CartPole-v1", {}, 10_000, 25_000),
        (DQN, "CartPole-v1", {"hidden_sizes": [24, 24]}, 25_000, 100_000),
        (DQN, "CartPole-v1", {"seeds": 48, "buffer_size": 1_000}, 500, 2_000),
        (SAC, "Pendulum-v1", {}, 5_000, 15_000),
        (SAC, "Pendulum-v1", {"hidden_sizes": [1024, 1024]}, 5_000, 15_000),
        (PPO, "CartPole-v1", {}, 100_000, 500_000),
    ],
)
def test_auto_compiles_the_runs_that_are_long_enough_to_gain(cls, env, settings, short, long):
    def compiles(steps):
        work = cls(env, total_steps=steps, **settings).fit_workload()
        return plan.repays_compiling(work, torch.device("cpu"))

    assert compiles(long) and not compiles(short)


def test_fits_of_one_shape_share_the_cost_of_compiling():
    work = DQN("CartPole-v1", total_steps=10_000).fit_workload()
    assert not plan.repays_compiling(work, torch.device("cpu"))
    assert plan.repays_compiling(work._replace(fits_alike=6), torch.device("cpu"))
