"""Pay, margins and safe weights, against numbers worked out on paper."""

import numpy as np
import pytest
from support import Scripted

from rl_lightning import rewards
from rl_lightning.data.carried import fitted_to
from rl_lightning.envs.actions import native
from rl_lightning.envs.task import Task
from rl_lightning.study.auditing import behaviours, blame
from rl_lightning.study.auditing.arena import Arena, Played, Tally
from rl_lightning.study.auditing.yardstick import Yardstick


def tally_of(script, reward=rewards.env, limit=10, bootstraps=True):
    task = Task.of(lambda: Scripted(script), time_limit=limit)
    actions = native(task.action_space)
    arena = Arena(fitted_to(task, actions, reward), reward, rewards.env, 0.9, bootstraps)
    return arena.play(behaviours.at_random(actions), range(3)).tally


def played(true=0.0, *terms):
    column = np.full(30, float(true))
    return Played(
        None,
        Tally(np.tile(terms, (30, 1)), column, column, *np.zeros((3, 30)), np.tile(terms, (30, 1))),
    )


@pytest.mark.parametrize(
    ("script", "bootstraps", "paid"),
    [
        (lambda t, _: {"reward": 1.0}, True, 10),
        (lambda t, _: {"reward": 1.0}, False, 10 * (1 - 0.9**10)),
        (lambda t, _: {"reward": float(t > 5)}, True, 10 * 0.9**5),
        (lambda t, _: {"reward": float(t <= 2)}, True, 1.9),
        (lambda t, _: {"reward": 1.0, "terminated": t == 3}, True, 2.71),
        (lambda t, _: {"reward": float(t == 10)}, True, 0.9**9),  # a prize for lasting comes once
    ],
)
def test_a_cut_episode_goes_on_at_its_closing_rate(script, bootstraps, paid):
    assert tally_of(script, bootstraps=bootstraps).paid == pytest.approx([paid] * 3)


def test_a_long_episode_is_added_up_whole():
    tally = tally_of(lambda t, _: {"reward": 1.0, "terminated": t == 600}, limit=1_000)
    assert (tally.true[0], tally.steps[0], tally.ended[0]) == (600, 600, 1)


def test_potentials_are_no_part_of_the_pay():
    reward = 1e6 * rewards.potential(lambda obs: obs[..., 0]) - 2 * rewards.env
    assert tally_of(lambda t, _: {"reward": 1.0}, reward).terms == pytest.approx(
        np.full((3, 1), -20)
    )


@pytest.mark.parametrize(
    ("good", "bad", "safe"),
    [
        ([(10, 5)], [(0, 45)], (0, 0.25)),
        ([(10, 5), (9, 25)], [(0, 45)], (0, 0.45)),  # one that dawdles, and still does the task
        ([(10, 5)], [(0, 45), (8, 25)], (0, 0.1)),  # a second exploit takes over
        ([(10, 5)], [(0, 45), (10.5, 0)], (0.1, 0.25)),  # with none of it, quitting pays
        ([(10, 5)], [(11, 45)], None),
    ],
)
def test_safe_factors(good, bad, safe):
    sides = ([played(0, *terms) for terms in side] for side in (good, bad))
    assert blame.safe_factors(*sides, 1) == (safe and pytest.approx(safe))


def test_inside_the_safe_range_a_good_behaviour_is_best_paid_and_just_above_it_is_not():
    rng, ranges = np.random.default_rng(0), 0
    for _ in range(200):
        good, bad = ([played(0, *rng.normal(size=3)) for _ in range(3)] for _ in range(2))

        def lead(factor):
            return np.subtract(*(blame.paid_with(x, 2, factor).max() for x in (good, bad)))  # noqa: B023

        if safe := blame.safe_factors(good, bad, 2):
            ranges += 1
            assert all(lead(x) > 0 for x in np.linspace(*safe, 9)[1:-1])
        assert all(lead(x) <= 0 for x in np.linspace(safe[1] if safe else 0, 1, 9)[1:-1] if x < 1)
    assert ranges > 50


def test_the_culprit_is_the_largest_term_whose_weight_can_mend_the_order():
    honest, exploit = played(1, 10, 0, 0), played(0, 0, 12, 6)
    assert blame.suspects(exploit, honest) == [1, 2]
    assert blame.blame([1, 2], [honest], [exploit]) == (1, pytest.approx((0, 1 / 3)), True)
    assert blame.blame([1, 2], [honest], [played(0, 0, 12, 11)]) == (1, None, False)


def test_a_safe_weight_is_not_claimed_for_a_gamma_at_which_it_fails():
    def exploit(*other):
        own = played(0, 1, 4)
        return own._replace(tally=own.tally._replace(other_terms=np.array([other])))

    assert blame.blame([1], [played(1, 2, 0)], [exploit(1, 8)]) == (1, (0, 0.125), True)
    assert blame.blame([1], [played(1, 2, 0)], [exploit(3, 8)]) == (1, (0, 0.25), False)


@pytest.mark.parametrize(
    ("random", "idle", "best", "threshold", "margin"),
    [
        (0, 0, 1, None, 0.2),
        (-10_000, -100, -13, None, 17.4),  # a cliff
        (0, 5, 5, None, 1),  # one action, held, does the task
        (0, 0, 0.05, 0.9, 0.09),  # a search that has hardly begun accuses nobody
    ],
)
@pytest.mark.parametrize("unit", [1, 2**-30])
def test_what_is_clearly_worse(random, idle, best, threshold, margin, unit):
    stick = Yardstick(
        played(random * unit), [played(idle * unit)], threshold and threshold * unit, False
    )
    assert stick.margin(best * unit) / unit == pytest.approx(margin)


def test_a_safe_weight_is_rounded_to_the_safe_side():
    assert [blame.toward(x, 0) for x in (0.1499, -0.1499, 52.9, 0.3)] == [0.14, -0.14, 52, 0.3]
