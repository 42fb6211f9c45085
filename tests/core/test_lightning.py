"""Agents under a stock Trainer, with Lightning's own loggers and callbacks."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from support import REPLAY, MellowDQN, fit, gap, make, scripted, trainer

from rl_lightning import DQN, load
from rl_lightning.algorithms import Objective
from rl_lightning.callbacks import PlotCurves, PlotProbabilities, RecordGif, StopWhenSolved
from rl_lightning.types import UsageError


def test_a_default_trainer_spends_the_whole_budget():
    agent = make(
        "DQN",
        env=scripted(lambda *_: {"terminated": True}),
        steps_per_block=1,
        learning_starts=10**6,
        eval_every=1,
        eval_episodes=1,
        total_steps=1_010,
    )
    Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
    ).fit(agent)
    assert agent.env_steps == 1_010


@pytest.mark.parametrize("name", ["DQN", "REINFORCE"])
def test_model_checkpoint_keeps_the_best_evaluation(name):
    keep = ModelCheckpoint("kept", monitor="eval/return", mode="max")
    agent = fit(
        make(name, eval_every=100, total_steps=600, lr=0.01), keep, enable_checkpointing=True
    )
    assert keep.best_model_score == max(agent.session.best.scores)[0]
    assert load(keep.best_model_path).score(10, 1_000_000).mean() == pytest.approx(
        keep.best_model_score
    )


def test_early_stopping_counts_evaluations():
    agent = make("DQN", env="MountainCar-v0", eval_every=64, total_steps=10_000)
    assert fit(agent, EarlyStopping("eval/return", mode="max", patience=2)).env_steps == 192


def test_max_steps_counts_blocks():
    assert fit(make("DQN"), max_steps=3).env_steps == 96


def test_a_metric_for_each_sample_is_logged_as_its_mean():
    class Counting(DQN):
        def loss(self, batch):
            loss, metrics = super().loss(batch)
            return loss, metrics | {"count": torch.arange(len(batch.obs))}

    fit(Counting("CartPole-v1", seeds=2, total_steps=64, **REPLAY), logger=CSVLogger(".", "", ""))
    with open("metrics.csv") as file:
        (row,) = csv.DictReader(file)
    assert float(row["train/count"]) == 7.5 and "train/priority" not in row


def test_objectives_of_one_name_are_logged_apart():
    class Twice(DQN):
        def objectives(self):
            return [
                Objective(lambda batch, k=k: 0 * self.loss(batch)[0] + k, [self.q]) for k in (3, 4)
            ]

    fit(Twice("CartPole-v1", total_steps=64, **REPLAY), logger=CSVLogger(".", "", ""))
    with open("metrics.csv") as file:
        (row,) = csv.DictReader(file)
    assert [float(row[f"train/loss_{n}"]) for n in (1, 2)] == [3, 4]


def test_any_logger_gets_curves_against_env_steps():
    agent = make("QRDQN", seeds=3, eval_every=224, total_steps=448)
    fit(agent, logger=CSVLogger(".", "", ""))
    with open("metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows] == ["224", "448"]
    tags = "episode/shaped_return episode/length episode/steps_upright reward/swing_up train/loss"
    assert all(
        rows[1][tag] for tag in f"{tags} train/epsilon train/q speed/steps_per_second".split()
    )
    assert float(rows[1]["eval/return"]) == np.median(agent.session.best.scores[1])
    band = [float(rows[1][f"eval/return_q{q}"]) for q in (25, 75)]
    assert band == np.quantile(agent.session.best.scores[1], [0.25, 0.75]).tolist()
    assert float(rows[0]["episode/return"]) == np.median(
        agent.session.episodes.table()["return"][:3]
    )


@pytest.mark.parametrize("same_trainer", [True, False])
def test_fitting_again_continues_exactly(same_trainer):
    agent, first = make("DQN", total_steps=96), trainer()
    first.fit(agent)
    trainer().fit(agent)
    assert agent.env_steps == 96
    agent.total_steps = 192
    (first if same_trainer else trainer()).fit(agent)
    assert gap(agent, fit(make("DQN", total_steps=192))) == 0


def test_evaluation_and_media_leave_training_alone():
    settings = {"total_steps": 256, "max_episode_steps": 10}
    watchers = [StopWhenSolved(99), RecordGif(), PlotProbabilities(), PlotCurves()]
    watched = fit(make("SAC", eval_every=64, **settings), *watchers)
    assert gap(watched, fit(make("SAC", **settings))) == 0


def test_a_loss_may_log_plain_numbers():
    class Chatty(MellowDQN):
        def loss(self, batch):
            return super().loss(batch)[0], {"omega": self.omega}

    fit(
        Chatty("CartPole-v1", 2.5, seeds=2, total_steps=32, **REPLAY), logger=CSVLogger(".", "", "")
    )
    with open("metrics.csv") as file:
        assert next(csv.DictReader(file))["train/omega"] == "2.5"


def test_members_are_ordinary_agents():
    agents = fit(MellowDQN("CartPole-v1", 2.0, seed=4, seeds=3, total_steps=64, **REPLAY))
    one = agents.member(2)
    assert (type(one), one.omega, one.seed, one.seeds, one.env_steps) == (MellowDQN, 2, 6, 1, 64)
    assert one.score(3).tolist() == agents.score(3)[2:].tolist()
    assert fit(one).session.learner.updates == 8
    with pytest.raises(UsageError, match="member"):
        agents.predict(np.zeros(4))


def test_fits_in_threads_give_what_they_give_alone():
    def train(seed):
        return fit(make("SAC", seed=seed, total_steps=640))

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(train, range(2)))
    assert [gap(agent, train(seed)) for seed, agent in enumerate(together)] == [0, 0]
