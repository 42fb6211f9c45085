"""Plots of a run, and of what the trained agent thinks along an episode."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_lightning.callbacks.media_callback import MediaCallback, best_of, film_episode
from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.playing import choose_one
from rl_lightning.envs import generators
from rl_lightning.envs.actions import names
from rl_lightning.media import notebook, plots
from rl_lightning.media.clips import moments
from rl_lightning.media.gif import write_gif
from rl_lightning.media.layout import beside_plot
from rl_lightning.training.evaluation import goal_of


class PlotCurves(MediaCallback):
    """`learning_curve.png` (true return by episode), `evaluation.png`, and the task's measure."""

    def make(self, agent: Algorithm, folder: Path) -> None:
        session, threshold = agent.session, goal_of(agent.task, agent.true_reward).threshold
        title = f"{type(agent).__name__} on {agent.task.name}, reward: {agent.reward}"
        table = session.episodes.table()
        order = np.argsort(table["seed"], kind="stable")
        seeds = np.split(order, session.episodes.counts().cumsum()[:-1])
        charts = [("learning_curve", "return", "True return", threshold)]
        charts += [
            (m, m, m.replace("_", " ").capitalize(), None) for m in session.collector.measures
        ]
        charts += [("success", "success", "Success", None)] * ("success" in table)
        for name, column, label, line in charts:
            runs = [(table["episode"][rows], table[column][rows]) for rows in seeds]
            figure = plots.learning_curve(runs, "Episode", label, title, line)
            self.note(plots.save_png(figure, folder / f"{name}.png"))
        if session.best.steps:
            runs = list(zip(np.transpose(session.best.steps), np.transpose(session.best.scores)))
            figure = plots.learning_curve(runs, "Env steps", "Greedy true return", title, threshold)
            self.note(plots.save_png(figure, folder / "evaluation.png"))


class PlotProbabilities(MediaCallback):
    """Each action's probability along one greedy episode: `actions.png` and `actions.gif`.

    For DQN it draws Q-values, and for continuous actions the actions themselves.

    Args:
        live: In a notebook, also draw the plot step by step.
        member: Which seed of a population to show.
        folder: `media/` in the logger's folder by default.
    """

    def __init__(
        self, live: bool = False, member: int = 0, folder: str | Path | None = None
    ) -> None:
        super().__init__(folder)
        self.live, self.member = live, member

    def make(self, agent: Algorithm, folder: Path) -> None:
        best = best_of(agent, self.member)
        labels = names(best.actions, best.task.known)
        label, values = _scores(best, _observations(best))
        if len(labels) != values.shape[1]:  # a subclass that scores something else
            labels = [f"action[{i}]" for i in range(values.shape[1])]
        steps = range(len(values))
        figure = plots.action_values(steps, values, labels, label)
        self.note(plots.save_png(figure, folder / "actions.png"))
        if self.live:
            notebook.show_live(steps, values, labels, label, fps=50)
        clip = film_episode(best, 0)
        animation = beside_plot(clip, _scores(best, clip.observations)[1], labels, label)
        self.note(write_gif(folder / "actions.gif", animation))


def _observations(agent: Algorithm) -> list[Any]:
    """Those of one greedy episode. Nothing is rendered, so it works for any env."""
    with generators.seeded(0), contextlib.closing(agent.task.make_reading()) as env:
        played = moments(env, functools.partial(choose_one, agent), 0)
        return [obs for obs, _, done in played if not done]


@torch.no_grad()
def _scores(agent: Algorithm, observations: list[Any]) -> tuple[str, np.ndarray]:
    obs = torch.from_numpy(np.array(observations))
    label, values = agent.action_scores(agent.obs_scaling(obs))
    if label == "Q-value" and agent.actions.mask_size:  # a masked action has none
        values = torch.where(agent.actions.allowed(obs), values, torch.nan)
    return label, values.numpy()
