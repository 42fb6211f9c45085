import itertools

import numpy as np
import pytest
from scipy import stats

from rl_lightning.study import statistics

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(sigma=2, size=size),
    "bimodal": lambda rng, size: rng.normal(size=size) + 20 * (rng.random(size) < 0.3),
    "mostly tied": lambda rng, size: np.maximum(rng.normal(size=size), 0.3),
}


def winners(scores):
    return statistics.winners(statistics.pairwise_tests(scores)[1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("arms", [2, 3, 4, 6])
def test_equal_arms_get_a_winner_at_most_one_time_in_twenty(shape, arms):
    rng = np.random.default_rng(0)
    sizes = [(1_000, arms, seeds) for seeds in (3, 4, 5, 8, 12, 16)]
    assert np.mean([winners(SHAPES[shape](rng, size)).any(-1) for size in sizes]) <= 0.05


@pytest.mark.parametrize(("seeds", "rate"), [(3, 0), (4, 2 / 70), (5, 8 / 252), (8, 642 / 12_870)])
def test_the_exact_rate_over_every_order_in_which_two_equal_arms_can_come(seeds, rate):
    """Two arms are the closest case, too close to 5% for a simulation to settle."""
    places = set(range(2 * seeds))
    orders = [(a, tuple(places - set(a))) for a in itertools.combinations(places, seeds)]
    assert winners(np.array(orders)).any(-1).mean() == rate <= 0.05


def test_two_equal_arms_are_not_told_apart_because_the_others_are_worse():
    scores = np.random.default_rng(0).normal(size=(2_000, 4, 8))
    scores[:, 2:] -= 10
    beats = statistics.pairwise_tests(scores)[1]
    assert beats[:, :2, 2:].all()
    assert statistics.winners(beats).any(-1).mean() <= 0.05


@pytest.mark.parametrize(("arms", "seeds", "lead"), [(2, 8, 2), (3, 16, 1.5), (6, 16, 2)])
def test_a_better_arm_is_found(arms, seeds, lead):
    scores = np.random.default_rng(0).normal(size=(400, arms, seeds))
    scores[:, 1] += lead
    won = winners(scores)
    assert won[:, 1].mean() > 0.85
    assert won.sum() == won[:, 1].sum()


@pytest.mark.parametrize(("arms", "seeds"), [(2, 4), (3, 5), (6, 6), (12, 7)])
def test_fewest_seeds_is_where_a_winner_becomes_possible(arms, seeds):
    assert statistics.fewest_seeds(arms) == seeds
    assert winners(np.arange(arms * seeds).reshape(arms, -1))[-1]
    assert not winners(np.arange(arms * (seeds - 1)).reshape(arms, -1)).any()


@pytest.mark.parametrize("seeds", [1, 4, 16])
def test_arms_that_all_score_the_same_have_a_p_value_of_one(seeds):
    p, beats = statistics.pairwise_tests(np.full((3, seeds), -200.0))
    assert (p == 1).all() and not beats.any()


def test_holm():
    assert statistics.holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


def test_estimates():
    scores = np.array([-1000.0, 1, 2, 3, 4, 5, 6, 1000])
    assert statistics.interquartile_mean(scores).value == 3.5
    assert statistics.interquartile_mean(np.array([7.0])) == (7, None, None)
    assert statistics.difference(np.full(4, 5.0), np.full(4, 2.0)) == (3, 3, 3)
    chance = statistics.probability_of_improvement(np.array([1.0, 3]), np.array([1.0, 2]))
    assert chance.value == (0.5 + 0 + 1 + 1) / 4
    assert statistics.area(np.array([0, 10, 40]), np.array([[0.0, 8, 8]])) == [7]


@pytest.mark.parametrize("seeds", [2, 4, 8, 16])
def test_an_interval_holds_the_truth_nineteen_times_in_twenty(seeds):
    a, b = np.random.default_rng(0).normal(size=(2, 1_000, seeds))
    truths = [
        (0, map(statistics.interquartile_mean, a)),
        (-1, map(statistics.difference, a, b + 1)),
        (stats.norm.cdf(2**-0.5), map(statistics.probability_of_improvement, a + 1, b)),
        *([(10**6, map(statistics.median_steps, 10**6 + 10**5 * a))] if seeds > 5 else []),
    ]
    for truth, estimates in truths:
        assert np.mean([low <= truth <= high for _, low, high in estimates]) >= 0.93


def test_unsolved_seeds_count_against_the_steps_to_solve():
    assert statistics.median_steps([100, 200, 300, None, None]) == (300, 100, None)
    assert statistics.median_steps([100, 100, None, None]).value is None
    assert statistics.median_steps([None] * 3) == (None, None, None)


@pytest.mark.parametrize("seeds", [6, 8, 12, 20, 33, 50])
@pytest.mark.parametrize("levels", [2, 3])
def test_whatever_the_ties_two_equal_arms_get_a_winner_at_most_one_time_in_twenty(levels, seeds):
    """Exactly: given the pooled scores, over every way in which they can fall to the two arms."""
    rng = np.random.default_rng(seeds)
    for _ in range(8):
        pooled = rng.multinomial(2 * seeds, rng.dirichlet(np.ones(levels)))
        splits = [own for own in np.ndindex(*pooled + 1) if sum(own) == seeds]
        scores = [[np.arange(levels).repeat(n) for n in (own, pooled - own)] for own in splits]
        chances = stats.multivariate_hypergeom.pmf(splits, pooled, seeds)
        assert winners(np.array(scores, float)).any(-1) @ np.atleast_1d(chances) <= 0.05


def test_with_two_scores_the_test_is_fishers():
    p = statistics.pairwise_tests(np.array([[1.0] * 7 + [0], [1] * 2 + [0] * 6]))[0]
    assert p[0, 1] == pytest.approx(stats.fisher_exact([[7, 1], [2, 6]]).pvalue)
