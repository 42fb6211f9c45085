import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning import Callback
from support import ROLLOUT, SMALL, fit, make, scripted

from rl_lightning import PPO, REINFORCE
from rl_lightning.data.episodes import DONE, LENGTH, RETURN, EpisodeLog
from rl_lightning.data.replay import PrioritizedReplay, Replay
from rl_lightning.envs.actions import native
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.types import Transition

CPU = torch.device("cpu")
PLAYED = Layout.of_steps(Column((3,)), native(gym.spaces.Discrete(2)).column)


def add(replay, steps):
    return replay.add(PLAYED.pack(**steps._asdict()), steps.reward, 0.9)


def numbered(steps, shape, generator):
    """Each step's observation is its time, seed and env."""
    obs = torch.cartesian_prod(*map(torch.arange, (steps, *shape))).view(steps, *shape, 3).float()
    reward, *ends = torch.rand(3, steps, *shape, generator=generator)
    return Transition(obs, reward.round().long(), reward, obs + 0.5, *(end < 0.12 for end in ends))


@pytest.mark.parametrize("seed", range(30))
def test_replay_holds_the_latest_n_step_transitions_across_wrap_around(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape, n, block = (rng.randint(1, 3), rng.randint(1, 3)), rng.randint(1, 5), rng.randint(1, 6)
    slots = block + n - 1 + rng.randint(0, 7)
    replay = Replay(PLAYED, shape, slots * shape[1], n, CPU)
    steps = numbered(12 * block, shape, torch.Generator().manual_seed(seed))
    for now in range(block, 12 * block + 1, block):
        add(replay, Transition(*(field[now - block : now] for field in steps[:-1])))
        batch, _ = replay.sample(1, 40)
        for s in range(shape[0]):
            for obs, _, reward, next_obs, terminated, _, discount, _ in zip(
                *(x[0, s] for x in batch)
            ):
                t, member, e = obs.long().tolist()
                assert member == s and now - slots <= t < now
                last = t
                while (
                    last < min(t + n, now) - 1
                    and not (steps.terminated | steps.truncated)[last, s, e]
                ):
                    last += 1
                paid = sum(0.9 ** (k - t) * steps.reward[k, s, e] for k in range(t, last + 1))
                assert (
                    reward.item() == pytest.approx(paid.item(), abs=1e-5)
                    and next_obs[0] == last + 0.5
                )
                assert discount.item() == pytest.approx(0.9 ** (last + 1 - t))
                assert terminated == steps.terminated[last, s, e]


def test_prioritized_replay_samples_and_weighs_as_the_paper_says():
    torch.manual_seed(0)
    replay = PrioritizedReplay(PLAYED, (1, 1), 200, 1, CPU, alpha=0.5, beta=torch.tensor(1.0))
    add(replay, numbered(130, (1, 1), torch.Generator()))
    errors = torch.ones(130).index_fill(0, torch.tensor([129]), -(129.0**2))
    replay.prioritize(torch.arange(130).view(1, 1, -1), errors.view(1, 1, -1))
    batch, places = replay.sample(1, 20_000)
    assert set(places.flatten().tolist()) == set(range(130))
    assert (places == 129).float().mean() == pytest.approx(0.5, abs=0.02)
    torch.testing.assert_close(batch.weight, torch.where(places == 129, 1 / 129, 1.0))
    assert add(replay, numbered(1, (1, 1), torch.Generator())).tolist() == [130]
    assert replay.priority[0, 130] == pytest.approx(129)  # a new step gets the highest so far


@pytest.mark.parametrize(("cls", "settings"), [(PPO, ROLLOUT), (REINFORCE, SMALL)])
def test_on_policy_data_is_never_stale(cls, settings):
    class Tagged(cls):
        def prepare(self, rollout):
            played_by.append(self.session.learner.updates)
            return super().prepare(rollout)

    class Lag(Callback):
        def on_train_batch_start(self, trainer, agent, *_):
            trained_by.append(agent.session.learner.updates)

    played_by, trained_by = [], []
    fit(Tagged("CartPole-v1", total_steps=300, **settings | {"eval_every": 100}), Lag())
    assert played_by == trained_by and len(set(played_by)) > 5


def test_each_epoch_of_a_rollout_uses_every_sample_once():
    class Look(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            self.epochs = block.obs.view(2, 4, 3, 4).transpose(1, 2).flatten(2)

    env, look = scripted(lambda *_: {}), Look()
    fit(
        make("PPO", env=env, seeds=3, num_envs=1, minibatches=4, total_steps=16, obs_scale=None),
        look,
    )
    assert (look.epochs.sort().values == torch.arange(16)).all()
    assert not torch.equal(look.epochs[0], look.epochs[1])


def test_episodes_of_many_envs_are_counted_and_numbered_for_each_seed():
    env = scripted(lambda t, _: {"reward": t, "terminated": t == 3})
    agent = make("DQN", env=env, seed=5, seeds=2, num_envs=2, steps_per_block=4, total_episodes=4)
    table = fit(agent).session.episodes.table()
    assert table["seed"].tolist() == [5, 5, 6, 6] * 2
    assert table["episode"].tolist() == [1, 2, 1, 2, 3, 4, 3, 4]
    assert table["env_steps"].tolist() == [6] * 4 + [12] * 4
    assert set(table["return"]) == {6} and agent.env_steps == 12


@pytest.mark.parametrize("bad", [-1e20, np.inf, np.nan])
def test_one_wild_reward_touches_no_other_episode(bad):
    first = iter([bad])
    env = scripted(lambda t, _: {"reward": next(first, 0.25), "terminated": t == 3})
    agent = make("DQN", env=env, num_envs=2, total_steps=64, learning_starts=99, check_finite=False)
    assert set(fit(agent).session.episodes.table()["return"][1:]) == {0.75}


@pytest.mark.parametrize("seed", range(10))
def test_episodes_are_the_same_wherever_the_log_is_drained(seed):
    torch.manual_seed(seed)
    statistics = torch.randn(40, 2, 3, 5) * 10.0 ** torch.randint(-9, 9, (40, 2, 3, 5))
    statistics[..., DONE], statistics[..., LENGTH] = torch.rand(40, 2, 3) < 0.2, 1
    logs = [EpisodeLog((2, 3), 0, [], True, CPU) for _ in range(2)]
    for log, size in zip(logs, (40, seed + 1)):
        for block in statistics.split(size):
            log.add(block)
            log.drain()
    np.testing.assert_equal(logs[0].table(), logs[1].table())
    time, member, env = statistics[..., DONE].nonzero()[0]
    assert logs[0].table()["return"][0] == sum(statistics[: time + 1, member, env, RETURN].tolist())
