import sys
from unittest import mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from rl_lightning.media import notebook
from rl_lightning.media.frames import Animation
from rl_lightning.media.gif import write_gif
from rl_lightning.media.tensorboard import log_image


def test_tensorboard_gets_the_gif_byte_for_byte(tmp_path):
    frames = [np.full((6, 8, 3), level, np.uint8) for level in (0, 255)]
    path = write_gif(tmp_path / "a.gif", Animation(frames, 10))
    with SummaryWriter(tmp_path) as writer:
        log_image(writer, "media/episode", path, step=123)
    (event,) = EventAccumulator(str(tmp_path)).Reload().Images("media/episode")
    assert (event.step, event.width, event.height) == (123, 8, 6)
    assert event.encoded_image_string == path.read_bytes()


@pytest.mark.parametrize(("length", "redraws"), [(1, 1), (5, 5), (5000, 100)])
def test_the_live_plot_grows_in_one_output_with_bounded_redraws(monkeypatch, length, redraws):
    display = mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr(notebook, "time", mock.Mock(monotonic=lambda: 0.0))
    notebook.show_live(range(length), np.full((length, 1), 0.5), ["LEFT"], "Probability", fps=50)

    calls = display.DisplayHandle.return_value.method_calls
    assert [name for name, _, _ in calls] == ["display"] + ["update"] * (redraws - 1)
    assert len({arguments[0].tobytes() for _, arguments, _ in calls}) == redraws
    assert notebook.time.sleep.call_args.args[0] < notebook.MAX_SECONDS
