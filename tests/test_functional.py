"""The maths, against numbers worked out on paper."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from rl_lightning import functional as f
from rl_lightning.distributions import Categorical, Gaussian, MultiCategorical
from rl_lightning.networks import Dueling, RunningScale

YES, NO = True, False


def test_only_termination_cuts_the_bootstrap():
    target = f.td_target(tensor([1.0, 1.0]), 0.9, tensor([NO, YES]), tensor([10.0, 10.0]))
    assert target.tolist() == [10, 1]


def test_gae_bootstraps_at_a_time_limit_but_carries_nothing_across_it():
    ones, zeros = torch.ones(3), torch.zeros(3)
    ends = tensor([NO, YES, NO]), tensor([YES, NO, NO])
    assert_close(f.gae(ones, zeros, 10 * ones, *ends, 0.9, 0.5), tensor([10.0, 1, 10]))


def test_gae_on_paper():
    never = tensor([NO, NO])
    # The TD errors are 1 + 0.5*4 - 2 = 1 and 3 + 0.5*6 - 4 = 2.
    advantage = f.gae(tensor([1.0, 3]), tensor([2.0, 4]), tensor([4.0, 6]), never, never, 0.5, 0.5)
    assert advantage.tolist() == [1.5, 2]


def test_returns_stay_within_their_episodes():
    returns = f.discounted_returns(tensor([1.0, 1, 100]), tensor([NO, YES, YES]), 1.0)
    assert returns.tolist() == [2, 1, 100]


@pytest.mark.parametrize("length", [1, 2, 5, 16, 37])
def test_backward_sum_equals_the_plain_loop(length):
    terms, carry = torch.rand(2, length, 3, generator=torch.Generator().manual_seed(length))
    expected, following = [], 0
    for t in reversed(range(length)):
        expected.insert(0, following := terms[t] + carry[t] * following)
    assert_close(f.backward_sum(terms, carry), torch.stack(expected))


def test_n_step_stops_at_a_last_step():
    reward = tensor([[1.0, 1, 1], [2, 2, 2], [4, 4, 4]])
    last = tensor([[YES, NO, NO], [NO, YES, NO], [NO, NO, NO]])
    total, discount, final = f.n_step(reward, torch.full((3, 3), 0.9), last)
    assert_close(total, tensor([1, 2.8, 6.04]))
    assert_close(discount, tensor([0.9, 0.81, 0.729]))
    assert final.tolist() == [0, 1, 2]


def test_standardize_uses_the_sample_deviation_of_valid_entries():
    values = f.standardize(tensor([1.0, 2, 3, 99]), tensor([YES, YES, YES, NO]))
    assert_close(values, tensor([-1.0, 0, 1, 0]))
    assert f.standardize(tensor([7.0]), tensor([YES])).tolist() == [0]


def test_huber_and_its_gradient():
    error = tensor([0.5, -3.0], requires_grad=True)
    penalty = f.huber(error)
    assert penalty.tolist() == [0.125, 2.5]
    assert torch.autograd.grad(penalty.sum(), error)[0].tolist() == [0.5, -1]


def test_quantile_huber_on_paper():
    # Levels 1/4 and 3/4; errors +2 and -2, whose Huber penalty is 1.5.
    assert f.quantile_huber(tensor([[0.0, 4.0]]), tensor([[2.0]])).item() == 0.25 * 1.5 * 2


def test_clipping_removes_gains_but_not_losses():
    value = f.clipped_surrogate(tensor([2.0, 2, 0.5, 0.5]), tensor([1.0, -1, 1, -1]), 0.2)
    assert_close(value, tensor([1.2, -2, 0.5, -0.8]))


def test_schedules():
    assert [f.linear_schedule(1, 0.1, 100)(t) for t in (0, 50, 999)] == pytest.approx(
        [1, 0.55, 0.1]
    )
    decay = f.exponential_schedule(1, 0.2, 0.5, delay=10)
    assert [decay(t) for t in (10, 12, 99)] == [1, 0.25, 0.2]


def test_dueling_centres_the_advantages():
    assert Dueling()(tensor([10.0, 1, 3])).tolist() == [9, 11]


def test_a_running_scale_pools_its_batches():
    scale = RunningScale(rate=1e-4)  # so that both batches weigh the same
    scale.update(tensor([1.0, 1.0]))
    scale.update(tensor([5.0, 5.0]))
    assert scale(tensor([0.0, 1.0])).tolist() == pytest.approx([3, 5], abs=1e-3)


def test_categorical_samples_in_proportion():
    torch.manual_seed(0)
    policy = Categorical(tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3))
    assert_close(policy.sample().bincount() / 20_000, tensor([0.1, 0.2, 0.7]), atol=0.01, rtol=0)


def test_independent_choices_add_their_log_probabilities():
    policy = MultiCategorical(torch.zeros(1, 5), [2, 3])
    assert policy.log_prob(tensor([[1, 2]])).item() == pytest.approx(-math.log(6))
    assert policy.entropy().item() == pytest.approx(math.log(6))


def test_gaussians_agree_with_torch():
    torch.manual_seed(0)
    mean, log_std = torch.randn(2, 50, 3).double() / 2
    ours, theirs = Gaussian(mean, log_std), torch.distributions.Normal(mean, log_std.exp())
    assert_close(ours.entropy(), theirs.entropy().sum(-1))
    action, log_prob = ours.squashed_sample()
    squashed = torch.distributions.TransformedDistribution(
        theirs, torch.distributions.TanhTransform()
    )
    assert_close(log_prob, squashed.log_prob(action).sum(-1), atol=1e-5, rtol=0)
