"""A study's plots and its GIF."""

import io
import logging
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from rl_lightning.callbacks.media_callback import film_episode
from rl_lightning.core import checkpoint
from rl_lightning.engine import RandomStream
from rl_lightning.media.clips import CannotRender, Clip
from rl_lightning.media.curves import Run
from rl_lightning.media.gif import write_gif
from rl_lightning.media.layout import side_by_side
from rl_lightning.media.plots import COLOURS, compare_curves
from rl_lightning.study.comparison.measures import ArmResult
from rl_lightning.study.comparison.results import Study

log = logging.getLogger(__name__)

MAX_PANELS = 8


def caption(arm: ArmResult) -> str:
    return f"{arm.arm.number}. {arm.caption}"


def curves(study: Study) -> Figure:
    """Each arm's median true return, and the band that holds the middle half of its seeds."""
    runs = {caption(arm): _evaluated(arm, arm.outcome.curves) for arm in study.arms}
    design = study.design
    return compare_curves(runs, "Env steps", "True return", design.task.name, design.threshold)


def success(study: Study) -> Figure | None:
    runs = {caption(arm): _evaluated(arm, arm.outcome.success_curves or []) for arm in study.arms}
    if not any(runs.values()):
        return None
    figure = compare_curves(runs, "Env steps", "Success rate", study.design.task.name)
    figure.axes[0].set_ylim(-0.03, 1.03)
    figure.axes[0].yaxis.set_major_formatter("{x:.0%}")
    return figure


def _evaluated(arm: ArmResult, seeds: list[list[float]]) -> list[Run]:
    return [(np.array(arm.outcome.steps), np.array(y)) for y in seeds]


def terms(study: Study) -> dict[str, Figure]:
    """By name: what a term paid in each arm's training episodes."""

    def runs(arm: ArmResult, name: str) -> list[Run]:
        episodes = arm.outcome.episodes
        if name not in arm.arm.reward.names:
            return []
        chosen = (episodes["seed"] == seed for seed in np.unique(episodes["seed"]))
        return [(episodes["env_steps"][x], episodes[f"reward/{name}"][x]) for x in chosen]

    names = dict.fromkeys(name for arm in study.arms for name in arm.arm.reward.names)
    return {
        name: compare_curves(
            {caption(arm): runs(arm, name) for arm in study.arms},
            "Env steps",
            "Paid an episode",
            name,
        )
        for name in names
    }


def areas(study: Study) -> Figure:
    """What the verdict rests on: a dot for each seed, above the arm's estimate and interval."""
    figure = Figure(figsize=(8, 0.9 + 0.45 * len(study.arms)), layout="constrained")
    axes = figure.add_subplot(xlabel="Area under the curve", ylabel="Arm")
    for row, arm in enumerate(study.arms):
        colour = COLOURS[row % len(COLOURS)]
        axes.plot(arm.areas, [row - 0.15] * len(arm.areas), "o", color=colour, alpha=0.45, ms=5)
        value, *interval = np.array(arm.area, float)
        axes.plot(interval, [row + 0.15] * 2, color=colour, linewidth=2)
        axes.plot(value, row + 0.15, "D", color=colour)
    axes.set_yticks(range(len(study.arms)), [str(arm.arm.number) for arm in study.arms])
    axes.set_ylim(len(study.arms) - 0.5, -0.5)
    axes.locator_params("x", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="0.92")
    return figure


def write_arms_gif(study: Study, path: Path) -> Path | None:
    """Each arm's median seed, from the same start. Of many arms, those with the largest areas."""
    ranked = sorted(study.arms, key=lambda arm: arm.area.value or 0.0, reverse=True)
    shown = [arm for arm in study.arms if arm in ranked[:MAX_PANELS]]
    try:
        with RandomStream(0):
            clips = [_film(arm) for arm in shown]
    except CannotRender as reason:
        log.warning(f"There is no GIF: {reason}")
        return None
    return write_gif(path, side_by_side(clips, [caption(arm) for arm in shown]))


def _film(arm: ArmResult) -> Clip:
    player = arm.arm.build().member(0)
    contents = torch.load(io.BytesIO(arm.outcome.policy), weights_only=True)
    checkpoint.require_ours(contents)
    player.load_state_dict(contents["state_dict"])
    return film_episode(player, 0)
