import pytest
import torch
from support import EVERY_ALGORITHM, MellowDQN

from rl_lightning import DQN, PPO, SAC
from rl_lightning.testing import check_algorithm


@pytest.mark.parametrize("cls", [*(cls for cls, *_ in EVERY_ALGORITHM.values()), MellowDQN])
def test_sound_algorithms_pass(cls):
    passed = {name.partition(" (")[0] for name in check_algorithm(cls)}
    assert passed >= {"learns", "stops at a termination", "compiles", "resumes", "batches"}


class Contrary(DQN):
    def act(self, obs, explore):
        return super().act(obs, explore) if explore else self.q(obs).argmin(-1)


class Myopic(DQN):
    def next_value(self, batch):
        return torch.zeros_like(batch.reward)


class OneDoneFlag(DQN):
    def next_value(self, batch):
        return super().next_value(batch) * ~batch.truncated


class OneDoneFlagPPO(PPO):
    def prepare(self, rollout):
        return super().prepare(rollout._replace(terminated=rollout.terminated | rollout.truncated))


class Immortal(SAC):
    def loss(self, batch):
        return super().loss(batch._replace(terminated=batch.terminated & False))


class Counting(DQN):
    calls = 0

    def next_value(self, batch):
        self.calls += 1
        return super().next_value(batch) + 1 / self.calls


class Branching(DQN):
    def next_value(self, batch):
        return super().next_value(batch) if batch.reward.mean() < 100 else batch.reward


class Gossiping(DQN):
    """It keeps the stacked weights under another name, where `vmap` doesn't slice them."""

    def build_networks(self):
        super().build_networks()
        self.everyone = [self.q[0].weight]

    def next_value(self, batch):
        return super().next_value(batch) + 0.1 * self.everyone[0].mean()


@pytest.mark.parametrize(
    ("cls", "failed", "hook"),
    [
        (Contrary, {"learns"}, "act"),
        (Myopic, {"learns"}, "next_value"),
        (OneDoneFlag, {"bootstraps through a time limit"}, "next_value"),
        (OneDoneFlagPPO, {"bootstraps through a time limit"}, "prepare"),
        (Immortal, {"stops at a termination"}, "loss"),
        (Counting, {"compiles", "resumes"}, "next_value"),
        (Gossiping, {"batches"}, "next_value"),
        (Branching, {"compiles", "batches"}, "next_value"),
    ],
)
def test_broken_algorithms_fail_for_the_right_reason(cls, failed, hook):
    with pytest.raises(AssertionError) as caught:
        check_algorithm(cls)
    lines = str(caught.value).splitlines()[1:]
    assert {line[2:].partition(" (")[0] for line in lines} == failed
    assert all(hook in line for line in lines)
