import numpy as np
import pytest
from PIL import Image

from rl_lightning.media.plots import action_values, compare_curves, learning_curve, save_png


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def flat(level, length):
    return np.arange(length), np.full(length, level)


def test_one_seed_shows_raw_values_their_mean_and_the_threshold():
    y = np.tile([0.0, 3.0, 6.0], 20)
    figure = learning_curve([(np.arange(60), y)], "Episode", "Return", threshold=5)
    raw, mean, threshold = figure.axes[0].lines
    assert raw.get_ydata().tolist() == y.tolist()
    assert mean.get_ydata().tolist() == [1.5, *[3.0] * 58, 4.5]
    assert list(threshold.get_ydata()) == [5, 5]
    assert legend(figure) == ["Return", "Moving mean of 3", "Threshold (5)"]


def test_several_seeds_show_quartiles_as_far_as_half_of_them_went():
    runs = [flat(0, 10), flat(2, 10), flat(10, 30), flat(0, 0)]
    (axes,) = learning_curve(runs, "Episode", "Return").axes
    assert axes.lines[0].get_xydata().tolist() == [[x, 2] for x in range(10)]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 6}


def test_a_million_points_are_thinned_without_losing_a_spike():
    x, y = flat(0.0, 1_000_000)
    y[123_457] = 9
    (axes,) = learning_curve([(x, y)], "Step", "Return").axes
    vertices = axes.collections[0].get_paths()[0].vertices
    assert len(vertices) < 5000
    assert vertices[:, 1].max() == 9


@pytest.mark.parametrize(
    "runs",
    [[], [flat(0, 0)], [flat(1, 1)], [flat(np.nan, 5)], [([1], [1]), ([2], [2]), ([3], [3])]],
)
def test_next_to_no_data_still_makes_a_png(tmp_path, runs):
    with Image.open(save_png(learning_curve(runs, "x", "y"), tmp_path / "new" / "a.png")) as png:
        assert (png.format, png.size) == ("PNG", (960, 540))


def test_arms_have_their_own_medians_and_their_names_stay_text(tmp_path):
    text = r"$\nonsense_$"  # Drawing this as mathtext raises.
    arms = {"_private": [flat(1, 5), flat(3, 5)], text: [flat(7, 5)], "empty": []}
    figure = compare_curves(arms, text, text, title=text)
    save_png(figure, tmp_path / "a.png")
    assert [set(line.get_ydata()) for line in figure.axes[0].lines] == [{2}, {7}, set()]
    assert legend(figure) == ["_private", text, "empty (no data)"]


def test_only_probabilities_have_a_fixed_range():
    values = np.array([[0.4, 0.6], [0.45, 0.55]])
    assert action_values([0, 1], values, ["L", "R"], "Probability").axes[0].get_ylim() == (0, 1)
    assert action_values([0, 1], values, ["L", "R"], "Q-value").axes[0].get_ylim()[0] > 0.3


def test_of_many_actions_the_preferred_ones_are_named():
    values = np.tile(np.arange(20.0), (3, 1))
    values[1, 0] = 20
    figure = action_values([0, 1, 2], values, [str(i) for i in range(20)], "Q-value")
    assert legend(figure) == ["0", "14", "15", "16", "17", "18", "19", "13 more"]
    assert len(figure.axes[0].lines) == 20


def test_values_must_match_steps_and_names():
    with pytest.raises(ValueError, match=r"2 steps, 1 names\), not \(2, 3\)"):
        action_values([0, 1], np.zeros((2, 3)), ["only"], "Q-value")
