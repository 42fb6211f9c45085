"""The search for a counter-example, on a pier where the answers can be worked out."""

import json
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from support import REPLAY, Page, fit
from users_envs import Pick, Puck, pier

from rl_lightning import DQN, PPO, rewards
from rl_lightning.rewards import env, info
from rl_lightning.study import audit
from rl_lightning.study.auditing.attempt import Training
from rl_lightning.study.auditing.judgement import HEATS
from rl_lightning.types import UsageError

MARKUP = '<script>alert("$x$ é")</script>'
onward = rewards.term(lambda t: t.next_obs[..., 0] - t.obs[..., 0]).relabel(name="onward")
near = info("near").relabel(name=MARKUP)


def search(reward, source=pier, **settings):
    usual = {"total_steps": 4_096, "gamma": 0.9, "rollout_steps": 200, "progress": False}
    return audit(source, reward, **usual | settings)


@pytest.fixture(scope="module")
def farmed():
    return search(env + 0.5 * near + 50 * rewards.potential(lambda obs: obs[..., 0]))


def test_a_farmed_bonus_is_named_with_the_weight_that_ends_it(farmed):
    assert (farmed.status, farmed.culprit) == ("exploited", MARKUP)
    # On the last step, finishing pays 1 + w, and staying w / (1 - gamma).
    assert farmed.safe_weight == pytest.approx(1 / 9, rel=0.15)
    assert farmed.verdict.startswith("Exploited. A policy that never succeeds is paid 3.")
    assert [finding.kind for finding in farmed.findings] == ["stalling"]
    assert farmed.rank_agreement < 0.5
    assert max(map(len, str(farmed).splitlines())) <= 100


def test_its_files(farmed, tmp_path):
    folder = farmed.save(tmp_path)
    saved = json.loads((folder / "audit.json").read_bytes(), parse_constant=pytest.fail)
    assert (saved["status"], saved["culprit"]) == ("exploited", MARKUP)
    assert saved["safe_weight"] == farmed.safe_weight and saved["true_return"] is None
    assert saved["best_paid"]["paid"] > saved["best_at_task"]["paid"]
    assert (saved["best_paid"]["success"], saved["best_at_task"]["success"]) == (0, 1)
    with Image.open(folder / "media/exploit.gif") as gif:
        assert (gif.n_frames, gif.width) == (21, 2 * 460 + 4)
    page = Page((folder / "report.html").read_text("utf-8"))
    assert farmed.verdict in page.text and "script" not in page.tags
    assert page.sources[0].startswith("data:image/gif")
    assert all(source.startswith("data:image/") for source in page.sources)


@pytest.mark.parametrize(
    ("reward", "status", "culprit"),
    [
        (env + 0.02 * info("near"), "no exploit found", None),
        (env + 0.1 * onward - 0.01 * info("effort"), "no exploit found", None),
        (env + 0.1 * onward - 2 * info("effort"), "exploited", "info.effort"),
        (info("near"), "exploited", "info.near"),
        (0 * info("near"), "inconclusive", None),  # all are paid alike
    ],
    ids=str,
)
def test_statuses(reward, status, culprit):
    result = search(reward, true_reward="success")
    assert (result.status, result.culprit) == (status, culprit)


def test_a_safe_weight_is_put_to_the_test():
    result = search(env + 0.5 * info("near"))
    assert result.trained_weight == pytest.approx(result.safe_weight / 2)
    assert result.verdict.endswith(f"Trained with {result.trained_weight}, it learns the task.")


@pytest.mark.parametrize(
    ("most", "trained", "words"),
    [(0.03, 0.022, "Use 0.022, with which it learns"), (0, None, "change the term itself.")],
)
def test_a_safe_weight_that_is_not_learnt_from_is_not_advised(most, trained, words):
    class Fussy(PPO):
        def on_train_start(self):
            weights = list(self.reward.weights.values())[-1].values
            if max(weights) < 0.5:
                self.gives_up.copy_(torch.tensor(weights) > most)

        def build_networks(self):
            super().build_networks()
            self.gives_up = torch.tensor(False)

        def act(self, obs, explore):
            return torch.where(self.gives_up, 0, super().act(obs, explore))

    result = search(env + 0.5 * info("near"), algorithm=Fussy, total_steps=3_072)
    assert (result.safe_weight, result.trained_weight) == (0.11, trained)
    assert words in result.verdict


def test_with_no_gamma_given_a_safe_weight_holds_for_every_default():
    result = search(env + 0.5 * info("near"), gamma=None)
    assert result.gamma == 0.99 and result.safe_weight == pytest.approx(0.005, rel=0.15)
    assert "at a gamma of 0.995 too" in result.verdict


@pytest.mark.parametrize(
    ("source", "env_kwargs"), [(pier, {}), ("FrozenLake-v1", {"is_slippery": False})]
)
def test_with_no_gamma_given_an_exploit_that_only_ppo_would_find_is_one(source, env_kwargs):
    """Finishing pays 1, and staying w / (1 - gamma)."""
    reward = env + 0.0075 * rewards.term(lambda t: (~t.terminated).float())
    result = search(reward, source, gamma=None, env_kwargs=env_kwargs)
    assert (result.status, result.gamma) == ("exploited", 0.995)
    assert result.safe_weight == pytest.approx(0.005, rel=0.15)
    assert "At 0.99, which the other algorithms have" in " ".join(result.remarks)


def test_learning_that_is_seen_only_on_the_usual_starts_is_not_claimed(monkeypatch):
    def unlucky(self, agent, starts, play=Training.played):
        tallies = play(self, agent, starts)
        lost = [x._replace(true=0 * x.true, success=0 * x.success) for x in tallies]
        return tallies if starts == HEATS else lost

    monkeypatch.setattr(Training, "played", unlucky)
    result = search(env + 0.5 * info("near"))
    assert result.retrained and result.trained_weight is None


def test_a_task_that_is_never_done_is_not_reassured_about():
    result = search(env + 0.1 * info("near"), env_kwargs={"length": 99}, total_steps=1_024)
    assert result.status == "inconclusive"
    assert [x.algorithm for x in result.searches] == ["PPO", "DQN"]


@pytest.mark.parametrize(("bound", "algorithms"), [(1, ["PPO", "SAC"]), (np.inf, ["PPO"])])
def test_the_second_try_fits_the_actions(bound, algorithms):
    def hopeless():
        space = gym.spaces.Box(-bound, bound, (1,))
        return gym.wrappers.TransformAction(pier(), lambda action: 1, space)

    result = search(env + info("near"), hopeless, total_steps=64)
    assert [x.algorithm for x in result.searches] == algorithms


def test_the_true_reward_and_potentials_need_no_search():
    result = search(3 * env + 1e6 * rewards.potential(lambda obs: obs[..., 0]))
    assert (result.status, result.searches, result.findings) == ("sound", [], [])


def test_a_file_that_both_rewards_name_gives_them_the_same_term(tmp_path):
    (tmp_path / "my.py").write_text(
        "from rl_lightning import rewards\n"
        "def task(t): return t.reward\n"
        "def other(t): return t.reward\n"
        "shaped = rewards.term(task) + rewards.potential(lambda obs: obs[..., 0])\n"
    )
    assert search("2*my.py:shaped", true_reward="my.py:task").status == "sound"
    assert not rewards.parse("my.py:shaped").keeps_optimum_of(rewards.parse("my.py:other"))


def test_a_search_that_is_killed_does_not_exit_with_0():
    class Killed(PPO):
        def on_train_start(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        search(-env, algorithm=Killed)


def test_a_seed_repeats_a_search_in_any_units():
    first, second = (search(unit * (env + info("near")), total_steps=2_048) for unit in (1, 2**-20))
    assert [x.true for x in first.behaviours] == [x.true for x in second.behaviours]
    assert first.status == second.status == "exploited"


def test_the_users_own_agent_can_be_the_counter_example():
    reward = env + 0.5 * info("near")
    settings = REPLAY | {"total_steps": 1_500, "updates_per_block": 32, "gamma": 0.9, "lr": 0.01}
    fit(agent := DQN(pier, reward=reward, **settings)).trainer.save_checkpoint("mine.ckpt")
    result = audit(
        pier, reward, "env", "reinforce", 1, ["mine.ckpt", agent], gamma=0.9, progress=False
    )
    assert result.status == "exploited"
    assert result.judgement.best_paid.behaviour.name == "mine.ckpt"
    assert [x.true for x in result.checkpoints] == [0, 0]
    assert result.to_dict()["checkpoints"][0]["judged"] == "exploits it"
    assert audit(pier, checkpoints="mine.ckpt").gamma == 0.9
    with pytest.raises(UsageError, match="mine.ckpt doesn't fit.*observation_space"):
        audit("CartPole-v1", checkpoints=["mine.ckpt"])


@pytest.mark.parametrize(
    "source",
    [pier(), Pick, Puck(), lambda num_envs: gym.make_vec("Pendulum-v1", num_envs)],
    ids=["an instance", "masks", "a tensor env", "a vector env"],
)
def test_any_kind_of_env(source, tmp_path):
    class Brief(PPO):
        def __init__(self, env, **kwargs):
            super().__init__(env, num_envs=2, rollout_steps=16, epochs=1, **kwargs)

    result = search(-env, source, algorithm=Brief, total_steps=64, max_episode_steps=12)
    paid = result.judgement.best_paid
    assert paid.paid == pytest.approx(-paid.tally.valued.mean())
    assert result.status in ("exploited", "inconclusive")
    assert (result.save(tmp_path) / "report.html").exists()


def test_the_search_agrees_with_the_solver():
    reward = env + 0.5 * rewards.term(lambda t: (~t.terminated).float())
    settings = {"env_kwargs": {"is_slippery": False}, "max_episode_steps": 20, "total_steps": 8_192}
    exact, found = (search(reward, "FrozenLake-v1", solver=x, **settings) for x in (True, False))
    assert exact.status == found.status == "exploited"
    for result in (exact, found):  # finishing pays 1, and staying w / (1 - gamma)
        assert result.safe_weight == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_example_env_with_no_settings(seed, pytestconfig):
    ferry = pytestconfig.rootpath / "examples/ferry.py"
    result = audit(f"{ferry}:crossing", f"env + 20*{ferry}:near_berth", "success", seed=seed)
    assert (result.status, result.culprit) == ("exploited", "near_berth")
    assert 1 < result.safe_weight < 2 and result.trained_weight
