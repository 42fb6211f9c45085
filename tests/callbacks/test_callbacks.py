import csv

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from support import fit, gap, make, scripted
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_lightning import rewards
from rl_lightning.callbacks import (
    EpisodesCsv,
    PlotCurves,
    PlotProbabilities,
    RecordGif,
)
from rl_lightning.callbacks.media_callback import best_of

BANDIT = scripted(lambda _, action: {"reward": float(action), "terminated": True})


def test_each_seed_keeps_its_own_best_weights():
    class Keep(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            history.append([agent.member(i) for i in range(4)])

    history = []
    agent = fit(make("DQN", seeds=4, eval_every=32, total_steps=320, lr=0.03), Keep())
    when = 9 - np.argmax(agent.session.best.scores[::-1], axis=0)
    assert len(set(when)) > 1
    assert all(gap(agent.best().member(i), history[t][i]) == 0 for i, t in enumerate(when))


def test_every_picture_lands_in_media_and_in_tensorboard(tmp_path):
    gifs = RecordGif(episodes=2, at_episodes=[1, 3, 5])
    agent = make(
        "QRDQN", seeds=2, max_episode_steps=16, steps_per_block=8, total_episodes=5, eval_every=32
    )
    fit(agent, gifs, PlotProbabilities(), PlotCurves(), logger=TensorBoardLogger(".", "", ""))
    names = {"episodes.gif", "episode.gif", "versus_random.gif", "progress.gif", "actions.gif"}
    names |= {"actions.png", "learning_curve.png", "evaluation.png", "steps_upright.png"}
    assert {path.name for path in (tmp_path / "media").iterdir()} == names
    assert set(EventAccumulator(".").Reload().Tags()["images"]) == {f"media/{n}" for n in names}
    assert [(s.episode, s.steps) for s in gifs.snapshots] == [(1, 16), (3, 48), (5, 80)]
    widths = {}
    for kind in ("episode", "versus_random", "progress"):
        with Image.open(gifs.paths[f"{kind}.gif"]) as gif:
            widths[kind] = gif.width
    assert [round(width / widths["episode"]) for width in widths.values()] == [1, 2, 3]


def test_snapshots_stay_few_and_spread_out():
    gifs = RecordGif("progress")
    fit(
        make("DQN", env=BANDIT, learning_starts=10**6, steps_per_block=100, total_steps=20_000),
        gifs,
    )
    steps = [snapshot.steps for snapshot in gifs.snapshots]
    assert len(steps) <= 16 and max(np.diff([0, *steps, 20_000])) < 4_000


def test_scores_are_labelled_for_what_they_are():
    agents = [make(name) for name in ("REINFORCE", "DQN", "SAC")]
    scores = [a.action_scores(torch.zeros(1, a.obs_size)) for a in agents]
    assert [label for label, _ in scores] == ["Probability", "Q-value", "Action"]
    assert scores[0][1].sum().item() == pytest.approx(1)


def test_an_env_that_cant_render_finishes_with_one_line(caplog, tmp_path):
    agent = fit(make("DQN", env=BANDIT, total_steps=64), RecordGif(), PlotProbabilities())
    assert agent.env_steps == 64 and [path.name for path in (tmp_path / "media").iterdir()] == [
        "actions.png"
    ]
    assert len(caplog.messages) == 1 and "no GIF" in caplog.text


def test_any_names_of_terms_leave_the_columns_of_episodes_csv_in_place():
    names = ['near(k=1, "p")', "two\nlines", "a", "a", "a_2"]
    terms = [rewards.term(lambda t: t.reward).relabel(name=name) for name in names]
    fit(make("DQN", env=BANDIT, reward=sum(terms, rewards.env), total_steps=32), EpisodesCsv())
    with open("episodes.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert {len(row) for row in rows} == {len(set(header))}
    assert header[-5:-3] == [f"reward/{name}" for name in names[:2]]


def test_pictures_are_of_the_best_policy_and_not_the_last():
    agent = fit(make("DQN", seeds=2, total_steps=96, eval_every=64, eval_episodes=1))
    best = agent.best().member(1)
    torch.nn.init.zeros_(agent.q[0].weight)
    assert gap(best_of(agent, 1), best) == 0
