import pytest
import torch
from support import fit, make, stored

from rl_lightning.data.exploration import Hold


def test_a_draw_lasts_k_steps_or_more_with_chance_1_over_k():
    torch.manual_seed(0)
    hold = Hold(8, (20_000,), torch.float32)
    with hold.playing:
        draws = torch.stack([hold(torch.rand(20_000)) for _ in range(9)])
    lasted = (draws == draws[0]).float().mean(1)
    assert lasted.tolist() == pytest.approx([*(1 / k for k in range(1, 9)), 0], abs=0.01)
    assert draws[-1].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_random_actions_are_held_in_training(name):
    def repeats(**changes):
        random = {"epsilon_end": 1} if name == "DQN" else {"learning_starts": 1_000}
        action = stored(fit(make(name, total_steps=640, **random, **changes))).action
        return (action[1:] == action[:-1]).float().mean()

    assert repeats(hold_steps=1) < 0.6 < 0.7 < repeats()


def test_a_hook_that_explores_moves_no_envs_draw():
    agent = fit(make("DQN", total_steps=64))
    before = agent.held.left.clone()
    assert agent.act(torch.zeros(50, 4), explore=True).unique().tolist() == [0, 1]
    assert torch.equal(agent.held.left, before)
