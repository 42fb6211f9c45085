import numpy as np
import pytest
from support import REPLAY, fit

from rl_lightning import DQN, PPO, load
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError


def test_atari_is_preprocessed_and_its_frames_are_kept_once():
    pytest.importorskip("ale_py")
    agent = fit(DQN("ALE/Pong-v5", total_steps=32, buffer_size=100, **REPLAY))
    assert agent.task.observation_space.shape == (4, 84, 84) and agent.task.time_limit == 27_000
    (frames,) = agent.session.dataset.replay.frames
    assert (frames.part.stack, len(frames.heads)) == (4, 1)
    agent.trainer.save_checkpoint("it.ckpt")
    assert load("it.ckpt").task.make(render=True).unwrapped.render_mode == "rgb_array"


def test_an_atari_episode_is_a_whole_game_with_its_own_score():
    pytest.importorskip("ale_py")
    env = Task.of("ALE/SpaceInvaders-v5").make()
    env.reset(seed=0)
    paid, has_ended = set(), False
    while not has_ended:
        _, reward, has_ended, _, info = env.step(1)
        paid.add(reward)
    assert info["lives"] == 0 and max(paid) >= 10


def test_minatar_repeats_an_episode_and_can_be_watched():
    pytest.importorskip("minatar")
    agent = PPO("MinAtar/Seaquest-v1")  # 10 x 10 x 10
    assert agent.pictures[0].colours_last
    env = agent.task.make(render=True)
    for seed in range(30):
        starts = []
        for earlier in (1, 3):
            env.reset(seed=0), env.step(earlier), env.step(earlier), env.reset(seed=seed)
            starts.append(env.step(0)[0])
        assert np.array_equal(*starts)
    assert env.render().shape == (240, 240, 3) and env.render().dtype == np.uint8


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"rl-lightning\[atari\]"):
        Task.of("ALE/Pong-v5")
