"""A plot that grows live in a Jupyter notebook."""

import time
from collections.abc import Sequence

import numpy as np

from rl_lightning.media.curves import spread
from rl_lightning.media.growing import growing_plot

SIZE = (800, 450)
MAX_REDRAWS = 100
MAX_SECONDS = 10.0


def show_live(
    steps: Sequence[int], values: np.ndarray, names: Sequence[str], ylabel: str, fps: float
) -> None:
    """Grow the `action_values` plot in one output, at `fps` rows a second or within 10 seconds."""
    from IPython.display import DisplayHandle  # A notebook has it; the package doesn't need it.

    frames = growing_plot(steps, values, names, ylabel, SIZE)
    shown = spread(len(frames), MAX_REDRAWS)
    seconds = min(len(frames) / fps, MAX_SECONDS)
    handle, start = DisplayHandle(), time.monotonic()
    for count, index in enumerate(shown):
        time.sleep(max(0.0, start + seconds * count / len(shown) - time.monotonic()))
        show = handle.update if count else handle.display
        show(frames[index])
