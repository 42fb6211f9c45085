import numpy as np
import pytest

from rl_lightning.media.captions import BACKGROUND, HEIGHT, MARGIN, Caption
from rl_lightning.media.layout import GAP, beside_plot, in_turn, side_by_side

WIDTH = 256  # Of a panel that holds a tiny render.


def shown(animation, column=0):
    """The step that a panel's render shows in each frame."""
    centre = column * (WIDTH + GAP) + WIDTH // 2, HEIGHT + 15
    return [frame.getpixel(centre)[0] for frame in animation.frames]


def test_in_turn_plays_each_clip_under_its_own_caption(counter_clip):
    animation = in_turn([counter_clip(2), counter_clip(1)], ["Episode 1", "Episode 2"])
    assert (shown(animation), animation.fps) == ([0, 1, 2, 0, 1], 50)
    bands = [frame.crop((0, 0, WIDTH, HEIGHT)) for frame in animation.frames]
    assert len({band.tobytes() for band in bands}) == 5
    assert bands[-1] == Caption("Episode 2", 1, WIDTH).at(1)


def test_a_finished_panel_freezes_with_its_caption(counter_clip):
    animation = side_by_side([counter_clip(2), counter_clip(5)], ["Random", "Trained"])
    assert shown(animation, 0) == [0, 1, 2, 2, 2, 2]
    assert shown(animation, 1) == [0, 1, 2, 3, 4, 5]
    left = [frame.crop((0, 0, WIDTH, frame.height)) for frame in animation.frames]
    assert left[1] != left[2] == left[5]


def test_a_thinned_clip_keeps_pace_with_a_full_one(counter_clip):
    animation = side_by_side([counter_clip(4), counter_clip(6, max_frames=4)], ["", ""])
    assert shown(animation, 0) == [0, 1, 2, 3, 4, 4, 4, 4]
    assert shown(animation, 1) == [0, 0, 2, 2, 4, 4, 6, 6]


@pytest.mark.parametrize(("count", "columns", "rows"), [(1, 1, 1), (4, 4, 1), (5, 3, 2), (9, 3, 3)])
def test_panels_wrap_above_four(counter_clip, count, columns, rows):
    frame = side_by_side([counter_clip(1)] * count, [""] * count).frames[0]
    assert frame.size == (columns * (WIDTH + GAP) - GAP, rows * (HEIGHT + 30 + GAP) - GAP)


def test_a_long_label_leaves_room_for_the_step():
    caption = Caption("a $very$ long\nlabel " * 50, 1000, WIDTH)
    assert caption.at(1000) != caption.at(1001)
    assert (np.asarray(caption.at(1000))[:, 2 - MARGIN :] == BACKGROUND).all()


def test_every_clip_needs_a_label(counter_clip):
    with pytest.raises(ValueError, match="2 clips and 1 labels"):
        in_turn([counter_clip(1)] * 2, ["one"])


def test_the_plot_grows_evenly_with_the_episode(counter_clip):
    animation = beside_plot(counter_clip(4), np.full((5, 1), 0.5), ["LEFT"], "Probability")
    plots = [np.asarray(frame)[:250, WIDTH:].astype(int) for frame in animation.frames]
    lengths = [(plot[..., 2] - plot[..., 0] > 100).any(axis=0).sum() for plot in plots]
    assert lengths[-1] > 400
    assert lengths == pytest.approx(np.linspace(0, lengths[-1], 5), abs=3)
