import weakref

import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rl_lightning.media.frames import Animation
from rl_lightning.media.gif import write_gif


def greys(count):
    return [np.full((6, 8, 3), level, np.uint8) for level in range(count)]


def delays(path):
    with Image.open(path) as gif:
        return [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]


def read(path):
    return iio.imread(path, index=None, mode="RGB")


@pytest.mark.parametrize(
    ("count", "fps", "milliseconds"),
    [(100, 50, 2000), (100, 100, 1000), (90, 30, 3000), (120, 60, 2000), (8, 4, 2000), (1, 99, 20)],
)
def test_plays_in_real_time_and_loops(tmp_path, count, fps, milliseconds):
    path = write_gif(tmp_path / "new" / "folder" / "a.gif", Animation(greys(count), fps))
    assert sum(delays(path)) == milliseconds
    assert min(delays(path)) >= 20
    assert iio.immeta(path)["loop"] == 0


@pytest.mark.parametrize("count", [2, 100, 101])
def test_dropping_frames_keeps_the_first_and_the_last(tmp_path, count):
    frames = read(write_gif(tmp_path / "a.gif", Animation(greys(count), 100)))
    assert (frames[0].max(), frames[-1].max()) == (0, count - 1)


def test_repeated_frames_keep_their_time(tmp_path):
    assert sum(delays(write_gif(tmp_path / "a.gif", Animation(greys(1) * 10, 10)))) == 1000


def test_few_colours_are_exact_even_when_they_come_late(tmp_path):
    frames = np.full((300, 20, 30, 3), 255, np.uint8)
    for i, frame in enumerate(frames):
        frame[i % 18 : i % 18 + 2, i % 27 : i % 27 + 3] = (i % 256, i // 2, 7)
    assert np.array_equal(read(write_gif(tmp_path / "a.gif", Animation(frames, 50))), frames)


def test_white_stays_white_among_thousands_of_colours(tmp_path):
    frames = np.random.default_rng(0).integers(128, 256, (3, 80, 80, 3), np.uint8)
    frames[:, :40] = 255
    written = read(write_gif(tmp_path / "a.gif", Animation(frames, 50)))
    assert (written[:, :40] == 255).all()
    assert np.abs(written.astype(int) - frames).mean() < 6


def test_frames_are_let_go_as_they_are_written(tmp_path):
    made, alive = [], []

    def frames():
        for level in range(50):
            frame = Image.new("RGB", (8, 8), (level, 0, 0))
            made.append(weakref.ref(frame))
            alive.append(sum(reference() is not None for reference in made))
            yield frame

    write_gif(tmp_path / "a.gif", Animation(frames(), 50))
    assert max(alive) <= 3


@pytest.mark.parametrize(
    ("animation", "message"),
    [
        (Animation([], 50), "no frames"),
        (Animation(greys(2), 0), "fps"),
        (Animation([*greys(2), np.zeros((3, 3, 3), np.uint8)], 50), "differ in size"),
    ],
)
def test_a_bad_animation_leaves_the_old_file_alone(tmp_path, animation, message):
    path = tmp_path / "a.gif"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        write_gif(path, animation)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
