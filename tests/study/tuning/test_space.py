import numpy as np
import pytest
from support import EVERY_ALGORITHM

from rl_lightning import DQN
from rl_lightning.study.tuning.brief import Brief
from rl_lightning.study.tuning.proposals import propose
from rl_lightning.study.tuning.space import Choice, Range


@pytest.mark.parametrize(
    ("dimension", "middle"),
    [
        (Range(1e-4, 1e-2), 1e-3),
        (Range(-100, -1), -10),
        (Range(0.9, 0.999), 0.99),
        (Range(0, 20), 10),
        (Range(-1e-12, 3e-12), 1e-12),
        (Range(300, 301), 300.5),
        (Range(16, 256, is_whole=True), 64),
    ],
    ids=str,
)
def test_a_range_has_the_scale_that_suits_it(dimension, middle):
    assert dimension.at(0.5) == middle and dimension.values == dimension[:2]
    values = [dimension.at(place) for place in np.linspace(0, 1, 50)]
    assert values == sorted(values) and len(set(values)) > 45


def test_the_first_round_covers_every_part_of_every_dimension():
    first = propose({"a": Range(0, 1), "b": Choice(("x", "y"))}, [], [], 8, seed=0)
    assert sorted(int(8 * x["a"]) for x in first) == list(range(8))
    assert sum(x["b"] for x in first) == 4


def test_later_rounds_close_in():
    space = {"a": Range(0, 1), "b": Choice(("x", "y", "z"))}
    first = propose(space, [], [], 32, seed=0)
    later = propose(space, first, [-abs(x["a"] - 0.2) for x in first], 16, seed=0)
    assert np.median([abs(x["a"] - 0.2) for x in later]) < 0.15
    assert len({x["a"] for x in later}) == 16


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_each_algorithms_usual_space_trains_as_one_population(name):
    cls, env, _ = EVERY_ALGORITHM[name]
    brief = Brief(cls, env)
    assert brief.batched == brief.space.keys() > {"lr", "gamma"}
    assert "gamma" not in Brief(cls, env, gamma=0.9).space


@pytest.mark.parametrize(
    ("name", "ends", "middle"),
    [
        ("buffer_size", "1e3..1e5", 10_000),
        ("epsilon_end", "0..1", 0.5),
        ("unsaid", "0..4", 2),
        ("unsaid", (0.0, 1.0), 0.5),
    ],
)
def test_a_range_is_of_whole_numbers_if_its_setting_is(name, ends, middle):
    class Own(DQN):
        def __init__(self, env, unsaid=0, **kwargs):
            super().__init__(env, **kwargs)

    value = Brief(Own, "CartPole-v1", {name: ends}).space[name].at(0.5)
    assert (value, type(value)) == (middle, type(middle))
