"""Lightning callbacks. They decide when; `media` and `evaluation` do the work."""

from rl_lightning.callbacks.base import AgentCallback, run_folder
from rl_lightning.callbacks.checkpoints import Checkpoints, Interrupted
from rl_lightning.callbacks.episodes_csv import EpisodesCsv
from rl_lightning.callbacks.gifs import RecordGif
from rl_lightning.callbacks.plots import PlotCurves, PlotProbabilities
from rl_lightning.callbacks.progress import StepsProgressBar
from rl_lightning.callbacks.reward_watch import WatchReward
from rl_lightning.callbacks.solved import StopWhenSolved

__all__ = [
    "AgentCallback",
    "Checkpoints",
    "EpisodesCsv",
    "Interrupted",
    "PlotCurves",
    "PlotProbabilities",
    "RecordGif",
    "StepsProgressBar",
    "StopWhenSolved",
    "WatchReward",
    "run_folder",
]
