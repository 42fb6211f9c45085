"""Being solved is true on fresh starts, and of the env that the threshold is for."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import PLAIN, After, fit, gap, make, scripted

from rl_lightning import DQN, load, main
from rl_lightning.callbacks import Checkpoints, StopWhenSolved
from rl_lightning.callbacks.confirmation import confirm
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

BANDIT = scripted(lambda _, action: {"reward": float(action), "terminated": True})


def test_only_the_true_return_solves():
    agent = make("DQN", env="MountainCar-v0", reward="-env", eval_every=64, total_steps=128)
    fit(agent, stop := StopWhenSolved())
    assert (stop.goal, stop.solved_at, agent.env_steps) == (-110, [None], 128)


def test_thresholds():
    assert make("SAC").task.threshold == -170 and make("DQN").task.threshold == 475
    with pytest.raises(UsageError, match="no reward threshold"):
        fit(make("DQN", env=BANDIT), StopWhenSolved())


def test_a_lucky_screen_is_not_enough():
    class Lucky(gym.Wrapper):
        """Pays only from the ten starts that the screen uses."""

        def reset(self, *, seed=None, options=None):
            self.pays = 1_000_000 <= seed < 1_000_010
            return super().reset(seed=seed)

        def step(self, action):
            return np.zeros(1), float(self.pays), True, False, {}

    agent = make("DQN", env=lambda: Lucky(BANDIT()), eval_every=32, total_steps=64)
    fit(agent, stop := StopWhenSolved(0.5))
    assert agent.session.best.scores == [[1], [1]] and stop.solved_at == [None]


@pytest.mark.parametrize("eval_every", [32, 0])
def test_a_population_stops_when_its_last_seed_solves(eval_every):
    agent = make("DQN", env=BANDIT, seeds=6, eval_every=eval_every, lr=0.01, compile=False)
    fit(agent, stop := StopWhenSolved(1))
    assert agent.env_steps == max(stop.solved_at) < 2_000
    assert len(set(stop.solved_at)) > 1 or not eval_every
    assert agent.best().score(1).min() == 1


def share_confirmed(draw, goal, looks, seeds, worst=np.inf):
    """Of so many seeds, each of which is tried `looks` times."""
    rng, attempts, solved = np.random.default_rng(0), [0] * seeds, np.zeros(seeds, bool)
    for _ in range(looks):
        if not solved.all():
            solved |= confirm(
                lambda n, _: draw(rng, (seeds, n)), ~solved, goal, 100, worst, attempts
            )
    return solved.mean()


JUST_SHORT_OF_ZERO = {
    "normal": lambda rng, size: rng.normal(-0.001, 1, size),
    "all or nothing": lambda rng, size: (rng.random(size) < 0.699) - 0.7,
    "3% disasters": lambda rng, size: rng.normal(45, 80, size) - 1_501 * (rng.random(size) < 0.03),
    "1% disasters": lambda rng, size: 1 - 101.0 * (rng.random(size) < 0.01),
    "a long tail": lambda rng, size: 7.38 - rng.lognormal(0, 2, size),
    "at the ceiling but for 1%": lambda rng, size: -1.0 * (rng.random(size) < 0.01),
}


@pytest.mark.parametrize("shape", JUST_SHORT_OF_ZERO)
def test_a_policy_that_falls_just_short_is_called_solved_at_most_once_in_twenty(shape):
    assert share_confirmed(JUST_SHORT_OF_ZERO[shape], 0, looks=25, seeds=300) <= 0.05


def test_a_rarer_disaster_is_allowed_for_once_the_run_has_seen_one():
    def draw(rng, size):
        return 1 - 301.0 * (rng.random(size) < 1 / 300)

    assert share_confirmed(draw, 0, looks=25, seeds=300, worst=-300) <= 0.05


@pytest.mark.parametrize(
    ("draw", "goal", "worst", "looks"),
    [
        (lambda rng, size: np.full(size, 500.0), 475, 8, 1),
        (lambda rng, size: np.full(size, 500.0), 500, 8, 1),  # no return can be higher
        (lambda rng, size: np.full(size, -13.0), -14, -1e20, 1),
        (lambda rng, size: rng.normal(-145, 85, size), -170, -1_700, 2),
        (lambda rng, size: 1.0 * (rng.random(size) < 0.75), 0.7, 0, 8),
    ],
)
def test_a_policy_that_has_solved_is_confirmed(draw, goal, worst, looks):
    assert share_confirmed(draw, goal, looks, seeds=100, worst=worst) >= 0.9


def paying(pays):
    """A one-step env that pays `pays(its start's seed, action)`."""

    class Paying(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.start = seed
            return super().reset(seed=seed)

        def step(self, action):
            return np.zeros(1), float(pays(self.start, action)), True, False, {}

    return lambda: Paying(BANDIT())


def test_no_start_confirms_twice_even_across_a_resume():
    starts = []

    def build(steps):
        env = paying(lambda start, _: starts.append(start) or start // 10**6 == 1)
        return make("DQN", env=env, eval_every=32, total_steps=steps)

    fit(build(64), StopWhenSolved(0.5), Checkpoints("."))
    fit(build(128), StopWhenSolved(0.5), resume="last.ckpt")
    assert [n for n in starts if n // 10**6 == 2] == list(range(2_000_000, 2_000_400))


def test_solved_is_never_said_beside_a_score_below_the_threshold():
    agent = make("DQN", env=paying(lambda start, _: start >= 100), eval_every=32, total_steps=64)
    fit(agent, stop := StopWhenSolved(0.5))
    assert stop.attempts == [2] and stop.solved_at == [None]


def choose(action):
    @torch.no_grad()
    def set_weights(agent):
        agent.q[2].weight.zero_()
        agent.q[2].bias.copy_(torch.eye(2)[action])

    return set_weights


@pytest.mark.parametrize(("on_fresh_starts", "kept"), [(0, 0), (2, 1)])
def test_a_later_policy_is_the_best_only_if_it_is_confirmed_too(on_fresh_starts, kept):
    env = paying(lambda start, action: [1, 2 if start // 10**6 == 1 else on_fresh_starts][action])
    agent = make("DQN", env=env, eval_every=32, total_steps=96, learning_starts=999)
    choose(0)(agent)
    fit(agent, Checkpoints("."), stop := StopWhenSolved(0.5, stop=False), After(1, choose(1)))
    assert stop.solved_at == [32] and agent.session.best.scores == [[1], [2], [2]]
    assert load("best.ckpt").predict(np.zeros(1)) == kept and agent.predict(np.zeros(1)) == 1
    assert gap(load("best.ckpt"), agent.best()) == 0


def test_a_run_reports_its_last_policy_beside_its_best(capsys):
    flags = (
        "--total_steps 96 --eval_every 32 --learning_starts 999 --hidden_sizes [4] --media false"
    )
    swaps = [After(1, choose(1)), After(2, choose(0))]
    main(DQN, env=BANDIT, callbacks=swaps, argv=flags.split(), **PLAIN)
    assert "best return 1.0, last 0.0" in capsys.readouterr().out
    summary = json.loads(next(Path().rglob("summary.json")).read_text())
    assert (summary["eval_return"], summary["last_return"]) == ([1], [0])


class Bonus(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + 1, *rest


def pendulum(*wrappers, **kwargs):
    def make_env():
        env = gym.make("Pendulum-v1", **kwargs)
        for wrapper in wrappers:
            env = wrapper(env)
        return env

    return make_env


@pytest.mark.parametrize(
    ("task", "why"),
    [
        (("MountainCar-v0", None, 100), "with a time limit of 100"),
        (("CartPole-v1", None, 1_000), "with a time limit of 1000"),
        ((pendulum(max_episode_steps=20),), "with a time limit of 20"),
        ((pendulum(lambda env: gym.wrappers.TimeLimit(env, 20)),), "with a time limit of 20"),
        (("CartPole-v1", {"sutton_barto_reward": True}), "with another sutton_barto_reward"),
        ((pendulum(g=1.0),), "with another g"),
        (
            (pendulum(lambda env: gym.wrappers.ClipReward(env, 0, 1)),),
            "under the wrapper ClipReward",
        ),
        ((pendulum(Bonus, gym.wrappers.FlattenObservation),), "under the wrapper Bonus"),
    ],
)
def test_a_threshold_doesnt_apply_to_another_reward_or_time_limit(task, why):
    task = Task.of(*task)
    assert task.threshold is None and why in task.why_no_threshold


@pytest.mark.parametrize(
    "task",
    [
        ("Pendulum-v1", {"render_mode": "rgb_array"}, 200),
        (pendulum(),),
        (pendulum(gym.wrappers.TimeAwareObservation, gym.wrappers.RecordEpisodeStatistics),),
        (
            pendulum(
                gym.wrappers.ClipAction, lambda env: gym.wrappers.FrameStackObservation(env, 2)
            ),
        ),
    ],
)
def test_a_threshold_survives_what_changes_neither(task):
    assert Task.of(*task).threshold == -170


def test_a_run_says_why_it_has_no_threshold(capsys):
    flags = "--max_episode_steps 20 --total_steps 64 --eval_every 32 --media false"
    main(DQN, env="MountainCar-v0", argv=flags.split())
    first, last = capsys.readouterr().out.splitlines()
    assert "threshold of -110 doesn't apply" in first and last.startswith("Trained for 64 steps")


def test_some_seeds_of_a_population_play_as_they_do_among_all():
    session = fit(make("SAC", seeds=3, total_steps=32, max_episode_steps=20)).session
    everyone = session.play(4, 7)
    for mask in np.array([[True, False, True], [False, True, False]]):
        np.testing.assert_allclose(session.play(4, 7, mask)[mask], everyone[mask], rtol=1e-4)


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]
)
def test_a_wrapper_that_would_score_each_copy_in_other_units_is_refused(wrapper):
    with pytest.raises(UsageError, match=f"{wrapper.__name__} keeps other statistics"):
        Task.of(pendulum(wrapper, gym.wrappers.ClipAction))
