import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from dial import QUICK, Aim, Dial
from support import Page
from users_envs import Pick, Puck, pier

from rl_lightning import A2C, PPO, REINFORCE, PerSeed, rewards
from rl_lightning.study import audit, tune
from rl_lightning.study.tuning import trial
from rl_lightning.study.tuning.brief import Brief
from rl_lightning.types import UsageError

KNOB = {"knob": (-1, 1)}


class Counting(ThreadPoolExecutor):
    """It stops, as a kill would, once so many jobs have been sent."""

    def __init__(self, most=10**6):
        super().__init__(1)
        self.jobs, self.most = 0, most

    def submit(self, *args):
        if self.jobs == self.most:
            raise KeyboardInterrupt
        self.jobs += 1
        return super().submit(*args)


def search(space=KNOB, algorithm=Dial, env=Aim, **settings):
    usual = QUICK | {"trials": 8, "seeds": 2, "progress": False, "executor": Counting()}
    return tune(algorithm, env, space, **usual | settings)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder, pool = tmp_path_factory.mktemp("tune"), Counting()
    return search(KNOB | {"placebo": "0..1"}, trials=32, log_dir=folder, executor=pool), pool


def test_it_finds_the_best_and_confirms_it(found):
    result, pool = found
    assert result.best["knob"] == pytest.approx(0.3, abs=0.05) and result.improved
    assert result.baseline == pytest.approx([-0.8] * 5)
    assert result.tuned == pytest.approx([-abs(result.best["knob"] - 0.3)] * 5, abs=1e-6)
    assert [effect.is_clear for effect in result.effects.values()] == [True, False]
    assert next(iter(result.effects)) == "knob"
    assert pool.jobs == 2 * 5  # two rounds, a first look, the play-off and the confirmation
    assert max(map(len, str(result).splitlines())) <= 100


def test_a_trial_that_starts_worse_than_any_of_the_best_is_dropped(found):
    first, second = found[0].trials[:16], found[0].trials[16:]
    fourth_best = sorted(abs(x.settings["knob"] - 0.3) for x in first)[3]
    assert {x.state for x in first} == {"finished"} < {x.state for x in second}
    for x in second:
        is_hopeless = abs(x.settings["knob"] - 0.3) > fourth_best
        assert (x.state, len(x.scores.curves[0])) == (("finished", 10), ("dropped", 2))[is_hopeless]


def test_none_is_dropped_where_the_best_start_slowest():
    class Late(Dial):
        def act(self, obs, explore):
            return super().act(obs, explore) * (1 if self.env_steps > 16 else -1)

    assert {x.state for x in search(algorithm=Late, trials=20).trials} == {"finished"}


def test_its_files(found):
    result = found[0]
    saved = json.loads((result.folder / "tune.json").read_bytes(), parse_constant=pytest.fail)
    assert (saved["best"], saved["tuned"], saved["improved"]) == (result.best, result.tuned, True)
    assert f"knob: {result.best['knob']}" in (result.folder / "best.yaml").read_text()
    page = Page((result.folder / "report.html").read_text("utf-8"))
    assert result.verdict in page.text and len(page.sources) == 2 * 3
    assert Dial(Aim, **result.settings).knob == result.best["knob"]


def test_no_seed_of_the_confirmation_has_been_searched_on(monkeypatch):
    seeds, run = [], trial.Job.__call__

    def noting(job):
        first = job.arm.arguments["seed"]
        seeds.extend(range(first, first + job.arm.arguments["seeds"]))
        return run(job)

    monkeypatch.setattr(trial.Job, "__call__", noting)
    search()
    assert len(seeds) == len(set(seeds)) == 8 * 2 + 2 * 4 + 2 * 5


def test_a_lucky_trial_is_not_called_better():
    result = search({"value_weight": (0.5, 0.5001)}, A2C)
    assert len({x.scores.late for x in result.trials}) == 8
    assert not result.improved and result.verdict.startswith("Not clearly better.")


def test_a_search_that_misses_the_starting_settings_says_so():
    assert search({"knob": (-1, 0)}, knob=0.3).verdict.startswith("Worse.")


def test_choices_train_apart_and_one_that_raises_harms_no_other(caplog):
    result = search(KNOB | {"notch": [0, 13]}, objective="area")
    assert {x.settings["notch"] for x in result.trials if x.state == "failed"} == {13}
    assert sum(x.state == "failed" for x in result.trials) == 4 and result.improved
    assert caplog.text.count("A trial failed") == 1 and "an unlucky notch" in caplog.text
    with pytest.raises(UsageError, match="none of 8 trials finished: RuntimeError: an unlucky"):
        search(notch=13)


def test_a_trial_that_diverges_changes_nothing_for_the_others():
    def scores(*rates):
        brief = Brief(A2C, Aim, {"lr": (1e-3, 1)}, **QUICK)
        arm = brief.population_of([{"lr": rate} for rate in rates], 2, 0)
        return trial.Job(arm, 2, trial.MARKS, confirms=True)()

    (kept, lost), (usual, _) = scores(1e-3, 1e30), scores(1e-3, 1e-3)
    assert lost.failure == "it diverged" and lost.finals == [None, None]
    assert np.allclose(kept.curves, usual.curves, atol=1e-5) and not kept.failure


def test_members_that_play_episodes_of_different_lengths_get_the_same_budget():
    class Walker(REINFORCE):
        """It reaches the pier's end, unless it lingers. Its greedy play shows its updates."""

        def __init__(self, env, lingers: float = 0.0, **kwargs):
            super().__init__(env, **kwargs)
            self.lingers = lingers

        def build_networks(self):
            super().build_networks()
            self.updates = torch.zeros(())

        def after_update(self):
            self.updates += 1

        def act(self, obs, explore):
            walks = self.lingers == 0 if explore else self.updates > 12
            return torch.ones_like(obs[:, 0], dtype=torch.long) + walks

    brief = Brief(Walker, pier, {"lingers": (0, 1)}, total_steps=200, compile=False)
    arm = brief.population_of([{"lingers": 0}, {"lingers": 1}], 1, 0)
    brisk, slow = trial.Job(arm, 2, trial.MARKS, confirms=True)()
    assert (brisk.finals, slow.finals) == ([1], [0])  # some 27 episodes, and 10
    assert brisk.curves[0][3:5] == [0, 1]


def test_a_float_that_cannot_differ_within_a_population_gets_one_for_each_trial():
    class Dropping(Dial):
        def __init__(self, env, dropout=0.0, **kwargs):
            super().__init__(env, **kwargs)
            self.drop = torch.nn.Dropout(dropout)

    result = search(KNOB | {"dropout": (0, 0.5), "hidden_sizes": [[2], [3, 3]]}, Dropping, trials=3)
    assert result.brief.batched == {"knob"} and {x.state for x in result.trials} == {"finished"}


def test_a_killed_search_goes_on_to_the_same_end():
    whole = search(trials=20, executor=(every := Counting()))
    with pytest.raises(KeyboardInterrupt):
        search(trials=20, log_dir="run", executor=Counting(most=2))
    again = search(trials=20, log_dir="run", resume=True, executor=(pool := Counting()))
    assert again.trials == whole.trials and again.tuned == whole.tuned
    assert pool.jobs == every.jobs - 2
    assert search(trials=20, log_dir="run", resume=True, executor=Counting(most=0)).improved
    assert search(trials=22, log_dir="run", resume=True).trials[:20] == whole.trials
    with pytest.raises(UsageError, match="holds a search already"):
        search(log_dir="run")
    with pytest.raises(UsageError, match="search was .*-1..1.* and is now .*0..1"):
        search({"knob": (0, 1)}, log_dir="run", resume=True)
    Path("run/search.json").write_text("{")
    with pytest.raises(UsageError, match="can't read run/search.json"):
        search(log_dir="run", resume=True)


@pytest.mark.parametrize(("minutes", "rounds"), [(0.1, [8]), (2.5, [8, 12]), (5, [8, 16, 48])])
def test_a_budget_in_time(minutes, rounds, monkeypatch):
    pool = Counting()
    clock = property(lambda _: 30.0 * pool.jobs if pool.jobs < 6 else 1e6)
    monkeypatch.setattr("rl_lightning.study.tuning.ledger.Ledger.seconds", clock)
    search(trials=None, minutes=minutes, prune=False, executor=pool, log_dir="run", population=999)
    sizes = list(map(len, json.loads(Path("run/search.json").read_text())["rounds"]))
    assert sizes == rounds


def test_weights_are_judged_on_the_true_reward_and_audited():
    settings = {"total_steps": 4_096, "num_envs": 16, "rollout_steps": 16, "gamma": 0.9}
    settings |= {"hidden_sizes": [32], "epochs": 4, "minibatches": 2, "lr": 0.01, "trials": 6}
    result = search({"weight.info.near": (0, 0.6)}, PPO, pier, reward="env + info.near", **settings)
    assert result.best["weight.info.near"] < 1 / 9 and result.improved
    assert (np.median(result.baseline), np.median(result.tuned)) == (0, 1)
    assert result.found.audits[-1]["status"] == "no exploit found"


def test_a_winner_that_can_be_exploited_has_its_weight_lowered():
    space, reward = {"weight.info.near": (0.5, 1)}, "env + info.near"
    result = search(space, PPO, pier, reward=reward, gamma=0.9, minibatches=1, trials=2)
    assert result.found.winner.settings["weight.info.near"] >= 0.5
    assert [x["status"] for x in result.found.audits] == ["exploited", "no exploit found"]
    checks = {"gamma": 0.9, "total_steps": 4_096, "progress": False}
    assert audit(pier, result.settings["reward"], **checks).status == "no exploit found"


@pytest.mark.parametrize(
    "source",
    [pier(), Pick, Puck(), lambda num_envs: gym.make_vec("Pendulum-v1", num_envs)],
    ids=["an instance", "masks", "a tensor env", "a vector env"],
)
def test_any_kind_of_env(source):
    here = {"executor": None} if isinstance(source, gym.Env) else {}
    result = search({"lr": (1e-3, 1e-2)}, A2C, source, trials=2, max_episode_steps=6, **here)
    assert [x.state for x in result.trials] == ["finished"] * 2 and None not in result.tuned


@pytest.mark.parametrize(
    ("space", "more", "words"),
    [
        ({"knbo": (0, 1)}, {}, "no setting 'knbo' to search.*knob"),
        ({"weight.near": (0, 1)}, {}, "no setting 'weight.near'.*terms are env"),
        ({"lr": (1e-2, 1e-3)}, {}, "range of lr.*is empty"),
        ({"lr": (0, 1)}, {}, "lr must be a number above 0, not 0"),
        ({"gamma": [0.9, 1.5]}, {}, "gamma must be a number from 0 to 1, not 1.5"),
        ({"lr": (1e-3, np.inf)}, {}, "finite ends"),
        ({"lr": (1, 2, 3)}, {}, "range of two numbers"),
        ({"lr": []}, {}, "two or more values"),
        ({"notch": (0.5, 3)}, {}, "notch"),
        ({"total_steps": [10, 20]}, {}, "total_steps can't be searched"),
        ({"weight.env": ["a", "b"]}, {}, "weight.env must be a finite number"),
        ({}, {}, "search must be like"),
        (KNOB, {"trials": 10**6}, "trials must be"),
        (KNOB, {"lr": PerSeed(1, 2)}, "not a PerSeed"),
        (KNOB, {"total_episodes": 3}, "not total_episodes"),
        (KNOB, {"knbo": 3}, "no setting 'knbo'"),
    ],
    ids=str,
)
def test_a_bad_space_is_refused_before_any_training(space, more, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        search(space, executor=Counting(most=0), log_dir="run", **more)
    assert not list(tmp_path.iterdir())


def test_a_reward_that_is_an_object_keeps_its_terms():
    own = rewards.term(lambda t: t.reward).relabel(name="<b>own</b>")
    result = search({"weight.<b>own</b>": (0, 1)}, reward=own, audit=False, trials=2, log_dir="run")
    assert result.settings["reward"] == result.best["weight.<b>own</b>"] * own
    assert "b" not in Page(Path("run/report.html").read_text("utf-8")).tags


@pytest.mark.slow
def test_a_dask_cluster_gives_what_local_processes_do():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    own = {"algorithm": "a2c", "env": "Pendulum-v1", "executor": None, "max_episode_steps": 8}
    own |= {"space": {"lr": (1e-3, 1e-1)}, "trials": 4}
    with distributed.LocalCluster(
        n_workers=2, scheduler_kwargs={"dashboard": False}, **local
    ) as it:
        there = search(scheduler=it.scheduler_address, **own)
    here = search(workers=1, **own)
    assert there.trials == here.trials and there.tuned == here.tuned
