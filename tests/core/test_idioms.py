"""What a Lightning user takes for granted works, or is refused by name."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback, LightningDataModule, Trainer, seed_everything
from lightning.pytorch import callbacks as stock
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger
from support import EVERY_ALGORITHM, REPLAY, After, MellowDQN, both_ways, fit, gap, make, trainer
from torch.optim import lr_scheduler

from rl_lightning import DQN, load, main
from rl_lightning.callbacks import Checkpoints, EpisodesCsv, PlotCurves, RecordGif, StopWhenSolved
from rl_lightning.types import UsageError

SHORT = {"total_steps": 128, "eval_every": 64, "eval_episodes": 2, "max_episode_steps": 20}


def subclass(**hooks):
    return type("Mine", (DQN,), hooks)("CartPole-v1", **REPLAY | SHORT)


def rows(path="metrics.csv"):
    with open(path) as file:
        return [{key: float(x) for key, x in row.items() if x} for row in csv.DictReader(file)]


# Settings and loggers.


def test_hparams_hold_every_setting_and_follow_assignments():
    agent = MellowDQN("CartPole-v1", 2.0, optimizer=torch.optim.SGD, reward="2*env", **REPLAY)
    agent.lr = 0.5
    shown = {name: agent.hparams[name] for name in ("omega", "optimizer", "reward", "seed", "lr")}
    assert shown == {"omega": 2, "optimizer": "SGD", "reward": "2*env", "seed": 0, "lr": 0.5}
    fit(agent, max_steps=1).trainer.save_checkpoint("a")
    assert torch.load("a", weights_only=True)["hyper_parameters"] == dict(agent.hparams)


def test_a_change_to_hparams_is_an_assignment():
    by_hparams = fit(make("DQN", **SHORT), After(1, lambda a: a.hparams.update(lr=0.1)))
    assert (
        gap(by_hparams, fit(make("DQN", **SHORT), After(1, lambda a: setattr(a, "lr", 0.1)))) == 0
    )
    by_hparams.hparams.batch_size = 3
    with pytest.raises(UsageError, match="batch_size can't be assigned"):
        fit(by_hparams)


def test_a_subclass_may_save_and_read_its_own_hparams():
    class Saving(DQN):
        def __init__(self, env, weight=2.0, **kwargs):
            super().__init__(env, **kwargs)
            self.save_hyperparameters()

        def next_value(self, batch):
            return self.hparams.weight * super().next_value(batch)

    agent = both_ways(
        lambda **more: Saving("CartPole-v1", 0.5, tensor_env=False, **REPLAY | SHORT | more)
    )
    agent.trainer.save_checkpoint("a")
    assert Saving.load_from_checkpoint("a").hparams.weight == 0.5 and agent.hparams.gamma == 0.99


def test_tensorboards_hparams_tab_has_settings_beside_final_returns():
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    for lr in (0.01, 0.02):
        main(DQN, argv=["--media=false"], env="CartPole-v1", lr=lr, **REPLAY | SHORT)
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("lightning_logs")
    events.Reload()
    provider = data_provider.MultiplexerDataProvider(events, "lightning_logs")
    context = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=range(4))
    table = list_session_groups.Handler(RequestContext(), context, "", request).run()
    shown = {
        group.hparams["lr"].number_value: {m.name.tag: m.value for m in group.metric_values}
        for group in table.session_groups
    }
    for lr, path in zip((0.01, 0.02), sorted(Path().glob("*/*/*/summary.json")), strict=True):
        (best,) = json.loads(path.read_text())["eval_return"]
        assert shown[lr]["final/best_return"] == pytest.approx(best) and shown[lr]["eval/return"]


def test_mlflow_gets_settings_curves_and_pictures_and_runs_keep_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for seed in (1, 2):
        logger = MLFlowLogger(save_dir=str(tmp_path / "mlruns"))
        agent = make("DQN", seed=seed, seeds=2, **SHORT)
        fit(agent, Checkpoints(), EpisodesCsv(), PlotCurves(), logger=logger)
        agent.total_steps = 192  # which it would refuse as a second value
        client, run = fit(agent, logger=logger).logger.experiment, logger.run_id
        assert client.get_run(run).data.params["seed"] == str(seed)
        points = client.get_metric_history(run, "eval/return")
        assert [point.step for point in points] == [64, 128, 192]
        assert "media/evaluation.png" in [file.path for file in client.list_artifacts(run, "media")]
    assert sorted(load(path).seed for path in tmp_path.rglob("best.ckpt")) == [1, 2]


@pytest.mark.parametrize("versions", [("a", "b"), (0, 1), (None, None)])
def test_two_runs_of_any_logger_share_no_file(versions):
    class Bare(Logger):
        name, version = "project", None

        def log_metrics(self, metrics, step=None):
            pass

        def log_hyperparams(self, params):
            self.params = params

    for seed, version in enumerate(versions):
        logger = Bare()
        logger.version = version
        fit(make("DQN", seed=seed, **SHORT), Checkpoints(), EpisodesCsv(), logger=logger)
        assert logger.params["seed"] == seed
    assert len(list(Path("project").glob("*/episodes.csv"))) == 2


def test_every_curve_is_against_env_steps_and_is_on_disk_before_the_end():
    def on_train_batch_end(self, outputs, *_):
        self.log("now", float(self.env_steps))
        self.log("by_epoch", float(self.env_steps), on_step=False, on_epoch=True, reduce_fx="max")
        seen.append(Path("metrics.csv").exists())

    seen, agent = [], subclass(on_train_batch_end=on_train_batch_end)
    fit(agent, stock.LearningRateMonitor(), logger=CSVLogger(".", "", ""))
    for tag in ("now", "by_epoch"):
        assert [(r["step"], r[tag]) for r in rows() if tag in r] == [(64, 64), (128, 128)]
    assert [r["step"] for r in rows()] == sorted(r["step"] for r in rows()) and seen[1]
    assert {r["step"] for r in rows() if "lr-Adam" in r} == {0, 32, 64, 96}


# Running.


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_validate_and_test_play_episodes(name):
    agent = fit(make(name, seeds=3, **SHORT), Checkpoints("."))
    (validated,) = trainer(logger=CSVLogger(".", "", "")).validate(agent)
    assert validated["eval/return"] == pytest.approx(sorted(agent.session.best.scores[-1])[1])
    assert [row["step"] for row in rows()] == [128]
    for path, same in (("last.ckpt", agent), ("best.ckpt", agent.best())):
        (tested,) = trainer().test(make(name, seeds=3, **SHORT), ckpt_path=path)
        assert tested["test/return"] == pytest.approx(sorted(same.score().mean(1))[1])
    agent.total_steps = 192
    assert gap(fit(agent), fit(make(name, seeds=3, **SHORT | {"total_steps": 192}))) == 0


def test_predict_takes_batches_of_observations():
    agent, obs = make("SAC"), torch.randn(6, 3)
    actions = torch.cat(trainer().predict(agent, torch.utils.data.DataLoader(obs, 4)))
    torch.testing.assert_close(actions, torch.tensor([agent.predict(x).tolist() for x in obs]))


@pytest.mark.parametrize("name", ["DQN", "REINFORCE"])
def test_validation_hooks_run_at_each_evaluation_and_change_nothing(name):
    def build():
        return make(name, **SHORT | {"total_steps": 256})

    seen = []
    look = stock.LambdaCallback(on_validation_end=lambda _, agent: seen.append(agent.env_steps))
    keep = stock.ModelCheckpoint("kept", save_top_k=-1, save_on_train_epoch_end=False)
    agent = fit(build(), look, keep, enable_checkpointing=True)
    assert seen == [
        0,
        *(steps[0] for steps in agent.session.best.steps),
    ]  # from the sanity check on
    assert gap(agent, fit(build())) == 0
    assert len(paths := list(Path("kept").iterdir())) == 4
    assert [gap(agent, fit(build(), look, resume=path)) for path in paths] == [0] * 4


@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_fast_dev_run_makes_an_update_and_leaves_no_files(name):
    cls, env, settings = EVERY_ALGORITHM[name]
    bins = {"action_bins": 5} if "action_bins" in settings else {}
    agent = cls(env, max_episode_steps=10, **bins)
    Trainer(fast_dev_run=True, callbacks=[Checkpoints("kept"), EpisodesCsv()]).fit(agent)
    assert gap(agent, cls(env, max_episode_steps=10, **bins)) > 0
    assert not agent.session.plan.compile and os.listdir() == []


def test_seed_everything_counts_unless_a_seed_is_given():
    seed_everything(5)
    agent, given = fit(make("DQN", **SHORT)), make("DQN", seed=0)
    agent.trainer.save_checkpoint("a")
    seed_everything(6)
    assert (load("a").seed, given.seed, make("DQN").seed) == (5, 0, 6)
    assert gap(agent, fit(make("DQN", seed=5, **SHORT))) == 0


@pytest.mark.parametrize("bar", [stock.RichProgressBar, stock.TQDMProgressBar])
def test_the_stock_progress_bar_counts_to_the_end_of_the_budget(bar, capsys):
    fit(
        make("DQN", **SHORT | {"eval_every": 96, "total_steps": 256}),
        bar(),
        enable_progress_bar=True,
    )
    said = " ".join(capsys.readouterr().out.split())
    assert "eval/return" in said and "256" in said and "/-" not in said
    assert ("Epoch 2/2" if bar is stock.RichProgressBar else "Epoch 2: 100%") in said


def test_a_budget_that_grows_is_not_cut_at_the_epochs_that_were_expected():
    grow = After(3, lambda agent: setattr(agent, "total_steps", 320))
    assert fit(make("DQN", **SHORT), grow).env_steps == 320


def test_the_order_of_callbacks_makes_no_difference():
    class Look(Callback):
        def on_train_batch_end(self, trainer, agent, *_):
            self.seen = trainer.should_stop

    for step in (1, -1):
        look, solved = Look(), StopWhenSolved(5)
        listed = [Checkpoints(str(step)), look, RecordGif("progress", folder=str(step)), solved]
        fit(make("DQN", **SHORT), *listed[::step])
        assert look.seen and solved.solved_at == [64]
        states = torch.load(f"{step}/last.ckpt")["callbacks"]
        assert states[solved.state_key]["solved_at"] == [64]
    assert Path("1/progress.gif").read_bytes() == Path("-1/progress.gif").read_bytes()


# Hooks.


@pytest.mark.parametrize("seeds", [1, 2])
def test_gradient_and_optimizer_hooks_are_called_in_order_and_may_change_gradients(seeds):
    class Watch(Callback):
        def on_before_backward(self, trainer, agent, loss):
            calls.append(("before", loss.requires_grad))

        def on_after_backward(self, trainer, agent):
            calls.append(("after", bool(agent.q[0].weight.grad.any())))

        def on_before_zero_grad(self, trainer, agent, optimizer):
            calls.append(("zero", bool(agent.q[0].weight.grad.any())))

    class Zeroing(DQN):
        def on_before_optimizer_step(self, optimizer):
            calls.append(("step", optimizer is self.trainer.optimizers[0]))
            self.q[0].weight.grad.zero_()

    def build(**more):
        return Zeroing("CartPole-v1", seeds=seeds, tensor_env=False, **REPLAY | SHORT | more)

    calls = []
    agent = both_ways(build, Watch)
    assert calls == [("before", True), ("after", True), ("step", True), ("zero", False)] * 32
    assert torch.equal(agent.q[0].weight, build().q[0].weight) and gap(agent, build()) > 0


def test_hooks_that_dont_call_super_lose_nothing():
    hooks = {name: lambda *_, **__: None for name in ("prepare_data", "setup", "on_fit_start")}
    hooks["on_save_checkpoint"] = lambda self, contents: contents.update(mine=7)
    hooks["on_load_checkpoint"] = lambda self, contents: setattr(self, "mine", contents["mine"])
    hooks["configure_callbacks"] = lambda self: [EpisodesCsv()]
    fit(agent := subclass(**hooks), max_steps=2).trainer.save_checkpoint("a")
    resumed = fit(type(agent)("CartPole-v1", **REPLAY | SHORT), resume="a")
    assert gap(resumed, fit(DQN("CartPole-v1", **REPLAY | SHORT))) == 0
    assert resumed.mine == type(agent).load_from_checkpoint("a").mine == 7
    assert Path("episodes.csv").exists()


@pytest.mark.parametrize(
    "name",
    [
        *("backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping"),
        *("lr_scheduler_step", "training_step"),
    ],
)
def test_a_hook_that_would_be_passed_over_is_refused(name):
    with pytest.raises(UsageError, match=name):
        fit(subclass(**{name: lambda *_: None}))


def test_data_from_elsewhere_is_refused():
    class Data(LightningDataModule):
        def train_dataloader(self):
            return loader

    loader = torch.utils.data.DataLoader(torch.zeros(4, 4))
    for given in (
        {"train_dataloaders": loader},
        {"datamodule": Data()},
        {"val_dataloaders": loader},
    ):
        with pytest.raises(UsageError, match="no dataloader"):
            trainer().fit(make("DQN", **SHORT), **given)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("precision", "bf16-mixed"), ("accumulate_grad_batches", 2), ("gradient_clip_val", 1.0)),
        *(("min_epochs", 3), ("min_steps", 3), ("overfit_batches", 1), ("limit_val_batches", 2)),
        *(("val_check_interval", 0.5), ("check_val_every_n_epoch", 2)),
    ],
)
def test_a_trainer_option_that_cant_be_honoured_is_refused(name, value):
    with pytest.raises(UsageError, match=f"the Trainer's {name} can't be honoured"):
        fit(make("DQN", total_steps=32), **{name: value})


@pytest.mark.parametrize(
    "callback",
    [stock.LearningRateFinder(), stock.BatchSizeFinder(), stock.StochasticWeightAveraging(0.1)],
)
def test_a_callback_that_cant_be_honoured_is_refused(callback):
    with pytest.raises(UsageError, match=type(callback).__name__):
        fit(make("DQN", **SHORT), callback)


def test_weight_averaging_averages():
    latest = []
    look = stock.LambdaCallback(
        on_train_batch_end=lambda _, a, *__: latest.append(a.q[0].bias.clone())
    )
    agent = fit(make("DQN", **SHORT), stock.WeightAveraging(), look)
    torch.testing.assert_close(agent.q[0].bias, torch.stack(latest).mean(0))


def scheduled(make_scheduler, **config):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
        scheduler = {"scheduler": make_scheduler(self, optimizer), **config}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    settings = REPLAY | SHORT | {"total_steps": 100, "learning_starts": 999}
    return type("Scheduled", (DQN,), {"configure_optimizers": configure_optimizers})(
        "CartPole-v1", **settings
    )


def last_rate(agent, **options):
    return fit(agent, **options).trainer.optimizers[0].param_groups[0]["lr"]


@pytest.mark.parametrize(
    ("config", "steps"), [({}, 100), ({"interval": "step"}, 100), ({"interval": "epoch"}, 2)]
)
def test_a_scheduler_steps_by_env_step_unless_it_says_epoch(config, steps):
    agent = scheduled(lambda _, o: lr_scheduler.ExponentialLR(o, 0.9), **config)
    assert last_rate(agent) == pytest.approx(0.9**steps)


@pytest.mark.parametrize("options", [{}, {"max_steps": 2}, {"max_epochs": 1}])
def test_schedules_over_the_estimated_steps_end_with_the_run(options):
    def cosine(agent, optimizer):
        return lr_scheduler.CosineAnnealingLR(optimizer, agent.trainer.estimated_stepping_batches)

    def cycle(agent, optimizer):
        return lr_scheduler.OneCycleLR(optimizer, 1.0, agent.trainer.estimated_stepping_batches)

    assert last_rate(scheduled(cosine), **options) == pytest.approx(0, abs=1e-12)
    assert last_rate(scheduled(cycle), **options) < 2e-3


def test_a_schedule_that_cant_be_followed_is_refused():
    with pytest.raises(UsageError, match="OneCycleLR has run out"):
        fit(scheduled(lambda _, o: lr_scheduler.OneCycleLR(o, 1.0, 40)))
    with pytest.raises(UsageError, match="frequency"):
        fit(scheduled(lambda _, o: lr_scheduler.ExponentialLR(o, 0.9), frequency=2))


# The Trainer and the process afterwards.


@pytest.mark.parametrize("fails", [False, True])
def test_a_trainer_is_left_as_it_was_and_serves_another_module(fails):
    def settings():
        own = [used.max_epochs, used.max_steps, used.log_every_n_steps, used.limit_val_batches]
        return [*own, *used.callbacks, used.strategy.checkpoint_io]

    breaker = After(1 if fails else 0, lambda agent: isinstance(agent, DQN) and 1 / 0)
    used = trainer(callbacks=[breaker, stock.Timer()], logger=TensorBoardLogger("."), max_steps=9)
    before = settings()
    if fails:
        pytest.raises(ZeroDivisionError, used.fit, make("DQN", **SHORT))
    else:
        used.fit(make("DQN", **SHORT))
        used.save_checkpoint("a")
    assert settings() == before
    used.fit(BoringModel())
    assert used.global_step == 9


PROCESS = """
import gc, os, random, signal, sys, warnings, logging
import lightning, numpy, torch, gymnasium, torch._dynamo

def state():
    flushes = not torch.tensor(1e-40).mul(1)
    draws = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]
    own = gc.get_freeze_count(), gc.isenabled(), sys.getprofile(), torch.get_num_threads()
    return dict(os.environ), flushes, hash(str(draws)), handlers, own, torch.is_grad_enabled()

torch.set_flush_denormal(True)
before = state()
from rl_lightning import DQN, main, study, testing
from rl_lightning.engine.compiler.accelerate import without_compiler
assert state() == before
with without_compiler():
    main(DQN, argv=[], env="CartPole-v1", total_steps=64, learning_starts=0, compile=True)
after = state()
assert after[0].items() == before[0].items(), after[0].items() ^ before[0].items()
assert after == before, (before[1:], after[1:])
"""


def test_importing_and_fitting_leave_the_process_as_it_was():
    done = subprocess.run([sys.executable, "-c", PROCESS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_lightnings_own_command_line_works_for_any_module_and_for_ours(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    assert isinstance(LightningCLI(BoringModel, args=[], run=False).model, BoringModel)
    flags = "--model.env CartPole-v1 --model.total_steps 64 --model.tau 0.5 --seed_everything 3"
    agent = LightningCLI(DQN, args=["fit", *flags.split(), "--trainer.accelerator=cpu"]).model
    assert (agent.env_steps, agent.tau, agent.seed) == (64, 0.5, 3)
