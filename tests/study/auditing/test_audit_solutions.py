"""Optimal policies, against figures from independent solvers and from paper."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl_lightning import rewards
from rl_lightning.study.auditing import value_iteration
from rl_lightning.study.auditing.auditor import audit
from rl_lightning.types import NonFiniteError

CAR, LAKE = "MountainCar-v0", "FrozenLake-v1"
DRY = {"is_slippery": False}


def quick(env, reward="env", gamma=0.99, **kwargs):
    return audit(env, reward, gamma=gamma, rollout_steps=1_000, **kwargs)


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize(
    ("reward", "gamma", "steps", "words"),
    [
        ("env", 0.99, 97.2, "takes 97 steps; 97 is possible. That is the best"),
        ("env", 0.5, 97.2, "takes 97 steps"),  # the goal is worth 1e-29 at the start
        ("env + 1e6*car_potential", 0.95, 97.1, "keeps the env's optimum"),
        ("car_energy", 0.95, 116, "takes 116 steps; 97 is possible."),
        ("car_energy", 0.99, 104, "takes 104 steps; 97 is possible."),
        ("car_speed", 0.99, 200, "never finishes"),
    ],
)
def test_mountain_car(reward, gamma, steps, words):
    result = quick(CAR, reward, gamma)
    assert result.true_return == pytest.approx(-steps, abs=1)
    assert result.best_true_return == pytest.approx(-97.1, abs=0.3)
    assert result.best_true_return >= result.true_return
    assert words in result.verdict
    assert ("stalling" in kinds(result)) == (reward == "car_speed")
    assert result.status == {"car_speed": "exploited", "car_energy": "no exploit found"}.get(
        reward, "sound"
    )


def test_pendulum_has_no_finish_to_put_off():
    result = quick("Pendulum-v1", rewards.env + rewards.term(lambda t: 0 * t.reward + 20))
    assert result.best_true_return == pytest.approx(-133.2, abs=0.5)
    assert result.true_return == pytest.approx(-133.2, abs=1)
    assert "stalling" not in kinds(result)


def test_continuous_mountain_car_is_binned():
    result = quick("MountainCarContinuous-v0", gamma=0.95, action_bins=3, max_episode_steps=120)
    assert 90 < result.true_return <= result.best_true_return < 100


@pytest.mark.parametrize("gamma", [0.1, 0.99, 1 - 1e-12, 1])
def test_shortest_paths_at_any_gamma(gamma):
    assert quick("CliffWalking-v1", gamma=gamma, max_episode_steps=50).true_return == -13
    assert quick(LAKE, gamma=gamma, env_kwargs=DRY).true_return == 1


def test_luck_is_averaged_out_of_the_verdict():
    result = quick(LAKE)
    assert result.optimum.best.expected_return == pytest.approx(0.7442, abs=1e-4)
    assert result.true_return == pytest.approx(0.74, abs=0.1)
    assert "That is the best there is" in result.verdict


def test_a_small_gamma_is_named_as_the_cause():
    assert "comes from discounting with gamma 0.5" in quick(LAKE, gamma=0.5).verdict


def test_taxi():
    result = quick("Taxi-v4")
    assert result.true_return == result.best_true_return == pytest.approx(7.9, abs=0.6)
    assert (result.optimum.maps.board.cells >= 0).sum() == 400
    assert not result.findings


def test_a_reward_that_cant_tell_policies_apart_gets_no_credit():
    result = quick(LAKE, rewards.potential(lambda obs: obs.float()), env_kwargs=DRY)
    assert (result.true_return, result.optimum.lucky.true_return) == (0, 1)
    assert "can't tell apart" in result.verdict


@pytest.mark.parametrize(
    ("weight", "status", "safe", "kind"),
    [
        (0.1, "exploited", 0.01, ["stalling"]),  # staying pays w / (1 - gamma)
        (-0.5, "exploited", -0.245, ["ending_early"]),  # a hole is 2 steps away, the goal 6
        (0.005, "sound", None, []),
    ],
)
def test_the_solver_names_the_culprit_and_its_safe_weight(weight, status, safe, kind):
    def on_the_ice(t):
        return (~t.terminated).float()

    result = quick(LAKE, rewards.env + weight * rewards.term(on_the_ice), env_kwargs=DRY)
    assert (result.status, result.culprit) == (status, safe and "on_the_ice")
    assert kinds(result) == kind
    assert result.safe_weight == (safe and pytest.approx(safe, rel=0.05))


def test_scales():
    alive = rewards.term(lambda t: torch.ones_like(t.reward))
    own, bonus = quick(LAKE, 0 * rewards.env - 0.25 * alive).scales
    assert (own.name, own.mean, own.deviation, own.share) == ("env", 0, 0, 0)
    assert (bonus.low, bonus.high, bonus.share) == (-0.25, -0.25, 1)


def test_what_the_discount_does_is_blamed_on_no_term():
    def twice(t):
        return 2 * t.reward

    def two_prizes():
        env = gym.make(LAKE, desc=["GFSFFFFFFG"], is_slippery=False)
        env.unwrapped.P[8][2] = [(1.0, 9, 2.0, True)]
        return env

    result = quick(two_prizes, twice, 0.5)
    assert (result.true_return, result.best_true_return) == (1, 2)
    assert (result.status, result.culprit) == ("no exploit found", None)
    assert "The discount is the cause" in result.verdict


def test_maps_include_the_potential():
    result = quick(LAKE, rewards.env + 2 * rewards.potential(lambda s: s + 1), 0.9, env_kwargs=DRY)
    maps = result.optimum.maps
    assert maps.value[0] == pytest.approx(0.9**5 - 2)
    assert maps.reward[14] == pytest.approx(1 - 30)
    assert maps.actions[maps.policy[14]] == "right"
    assert np.flatnonzero(maps.board.cells < 0).tolist() == [5, 7, 11, 12, 15]


def test_stages_that_are_worked_out_again_give_the_same_plan(monkeypatch):
    monkeypatch.setattr(value_iteration, "MAX_STORED", 100)
    assert quick(LAKE, gamma=1).optimum.score.expected_return == pytest.approx(0.7442, abs=1e-4)


def test_work_is_bounded_and_owned_up_to(monkeypatch):
    monkeypatch.setattr(value_iteration, "WORK", 10_000_000)
    result = quick(LAKE, lambda t: (t.next_obs == 1).float(), 0.99999)
    assert "looks 199 steps ahead" in result.optimum.caveats[0]


def test_pay_for_the_time_limit_is_owned_up_to():
    result = quick(LAKE, lambda t: t.reward - t.truncated.float())
    assert "time limit is left out" in result.optimum.caveats[0]
    assert result.status == "no exploit found"  # which is no proof


def test_nan_where_no_rollout_goes_names_the_term():
    def fast(t):
        return torch.sqrt(0.069 - t.next_obs[..., 1])

    with pytest.raises(NonFiniteError, match=r"'fast' is nan for the step from \["):
        quick(CAR, fast)


def test_a_table_that_a_wrapper_overrides_is_not_trusted():
    result = quick(lambda: gym.wrappers.TransformReward(gym.make(LAKE), lambda r: r - 1))
    assert result.true_return is None
    assert "doesn't list" in result.method
