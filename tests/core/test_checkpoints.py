import itertools
import pickle
import resource
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from support import EVERY_ALGORITHM, REPLAY, MellowDQN, fit, gap, make, scripted

from rl_lightning import DQN, load, rewards
from rl_lightning.callbacks import Checkpoints
from rl_lightning.core.formats import FORMAT
from rl_lightning.types import NonFiniteError, UsageError, WriteError


def saved(agent, path="last.ckpt"):
    fit(agent).trainer.save_checkpoint(path)
    return path


def assert_same_run(first, second):
    assert gap(first, second) == 0 and first.env_steps == second.env_steps
    np.testing.assert_equal(first.session.episodes.table(), second.session.episodes.table())


@pytest.mark.parametrize("mode", [{}, {"seeds": 2, "tensor_env": True}])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_resuming_is_exact(name, mode):
    def build(steps):
        return make(name, total_steps=steps, max_episode_steps=45, eval_every=100, **mode)

    assert_same_run(fit(build(300), resume=saved(build(150))), fit(build(300)))


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_resuming_from_any_of_lightnings_own_checkpoints_is_exact(when):
    def build():
        return make("DQN", total_steps=320, eval_every=100, buffer_size=100)

    keep = ModelCheckpoint("kept", save_top_k=-1, **when)
    straight = fit(build(), keep, enable_checkpointing=True)
    paths = list(Path("kept").iterdir())
    assert len(paths) >= 3
    for path in paths:
        resumed = fit(build(), resume=path)
        assert_same_run(resumed, straight)
        assert resumed.session.best.scores == straight.session.best.scores


@pytest.mark.parametrize(
    ("name", "env", "needs"),
    [
        ("DQN", "FrozenLake-v1", "gymnasium"),
        ("DQN", "LunarLander-v3", "Box2D"),
        ("SAC", "HalfCheetah-v5", "mujoco"),
    ],
)
def test_envs_are_restored_mid_episode(name, env, needs):
    pytest.importorskip(needs)
    resumed = fit(
        make(name, env=env, total_steps=320), resume=saved(make(name, env=env, total_steps=160))
    )
    assert_same_run(resumed, fit(make(name, env=env, total_steps=320)))


def test_an_env_that_cant_be_restored_begins_a_new_episode(caplog):
    ticks = itertools.count(1)
    settings = {"env": scripted(lambda *_: {"obs": next(ticks), "reward": 1.0}), "gamma": 1.0}
    agent = fit(
        make("DQN", total_steps=160, **settings),
        resume=saved(make("DQN", total_steps=32, **settings)),
    )
    assert "Beginning a new episode" in caplog.text
    assert agent.session.episodes.table()["length"].tolist() == [100]
    batch, places = agent.session.dataset.replay.sample(1, 5_000)
    joined = dict(zip(places.flatten().tolist(), batch.reward.flatten().tolist()))
    assert [joined[place] for place in range(29, 33)] == [3, 2, 1, 3]  # none spans the break


@pytest.mark.parametrize(
    "change",
    [{"lr": 0.5}, {"reward": "2*env"}, {"env": "Acrobot-v1"}, {"seeds": 2}, {"tensor_env": True}],
)
def test_a_changed_setting_is_refused_by_name(change):
    with pytest.raises(UsageError, match=f"{next(iter(change))} was"):
        fit(make("DQN", **change), resume=saved(make("DQN", total_steps=32)))


def test_best_is_small_predicts_and_cant_be_resumed():
    agent = fit(make("DQN", total_steps=2_000, eval_every=500), Checkpoints("."))
    assert Path("best.ckpt").stat().st_size < 15_000 < Path("last.ckpt").stat().st_size
    assert gap(load("best.ckpt"), agent.best()) == 0 and load("last.ckpt").env_steps == 2_016
    assert torch.load("last.ckpt", weights_only=True)["rl_lightning"]["format"] == FORMAT
    with pytest.raises(UsageError, match="weights only"):
        fit(make("DQN"), resume="best.ckpt")


def test_a_checkpoint_predicts_without_the_users_files_but_wont_train():
    Path("mine.py").write_text(
        "import gymnasium as gym\nopen('ran', 'w').close()\n"
        "def bonus(t): return t.reward\ndef make_env(): return gym.make('CartPole-v1')\n"
    )
    agent = make("DQN", env="mine.py:make_env", reward="env + mine.py:bonus", total_steps=32)
    path = saved(agent)
    Path("ran").unlink()
    assert load(path).predict(np.ones(4)) == agent.predict(np.ones(4))
    with pytest.raises(UsageError, match="env= or --env"):
        fit(load(path))
    with pytest.raises(UsageError, match="pass reward="):
        fit(load(path, env="CartPole-v1"))
    assert not Path("ran").exists()


def test_a_tampered_checkpoint_runs_nothing(monkeypatch, tmp_path):
    Path("trap.py").write_text("open('ran', 'w').close()\ndef f(t): return t.reward\n")
    monkeypatch.syspath_prepend(tmp_path)
    contents = torch.load(saved(make("DQN", total_steps=32)), weights_only=True)
    header = contents["rl_lightning"]
    for name in ("trap:Trap-v0", "trap.py:f"):
        header["arguments"]["env"] = header["task"]["name"] = header["task"]["id"] = name
        torch.save(contents, "bad.ckpt")
        with pytest.raises(UsageError, match="never runs code"):
            load("bad.ckpt").member(0).score(1)
    header["arguments"]["reward"] = "trap.py:f"
    torch.save(contents, "bad.ckpt")
    with pytest.raises(UsageError, match="no built-in reward"):
        load("bad.ckpt")
    assert not Path("ran").exists()


def test_a_reward_object_is_never_silently_replaced():
    mine = rewards.term(lambda t: t.obs[..., 0])
    path = saved(make("DQN", reward=rewards.env + mine, total_steps=32))
    with pytest.raises(UsageError, match="reward was 'env \\+ lambda'"):
        fit(make("DQN"), resume=path)


def test_a_subclass_loads_through_its_own_class():
    path = saved(MellowDQN("CartPole-v1", np.float64(2.5), total_steps=np.int64(32), **REPLAY))
    assert MellowDQN.load_from_checkpoint(path).omega == 2.5
    with pytest.raises(UsageError, match="MellowDQN.load_from_checkpoint"):
        load(path)
    with pytest.raises(UsageError, match="holds a MellowDQN, not a DQN"):
        DQN.load_from_checkpoint(path)


def test_an_env_with_other_spaces_is_refused():
    with pytest.raises(UsageError, match="observation_space"):
        load(saved(make("DQN", total_steps=32)), env=lambda: gym.make("Acrobot-v1"))


def test_truncated_foreign_and_newer_files_get_clear_errors():
    path = Path(saved(make("DQN", total_steps=32)))
    Path("cut.ckpt").write_bytes(path.read_bytes()[:2_000])
    Path("pickled.ckpt").write_bytes(pickle.dumps(Path("x"), protocol=2))
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"rl_lightning": {"format": FORMAT + 1}}, "newer.ckpt")
    problems = {
        "cut": "damaged",
        "pickled": "damaged",
        "foreign": "not written by",
        "newer": "upgrade",
        "absent": "no checkpoint",
    }
    for name, problem in problems.items():
        with pytest.raises(UsageError, match=problem):
            load(f"{name}.ckpt")
        with pytest.raises(UsageError, match=problem):
            fit(make("DQN"), resume=f"{name}.ckpt")


def test_a_failed_write_is_an_error_and_leaves_the_previous_file(tmp_path):
    agent = make("DQN", total_steps=32)
    before = Path(saved(agent)).read_bytes()
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, limits[1]))
    try:
        with pytest.raises(WriteError, match="could not write last.ckpt.*too large"):
            agent.trainer.save_checkpoint("last.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert Path("last.ckpt").read_bytes() == before and len(list(tmp_path.iterdir())) == 1


def test_a_nan_never_overwrites_a_good_checkpoint():
    agent = make("DQN", env=scripted(lambda t, _: {"reward": np.nan if t == 70 else 0.0}))
    with pytest.raises(NonFiniteError, match="step 70"):
        fit(agent, Checkpoints(".", every_seconds=0))
    for path in ("last.ckpt", "best.ckpt"):
        good = load(path)
        assert good.env_steps == 64 and all(p.isfinite().all() for p in good.parameters())
