import functools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rl_lightning.study import compare

distributed = pytest.importorskip("distributed")

USER_FILE = """
import os, time
import gymnasium as gym
from rl_lightning import DQN

def make_env():
    return gym.make("CartPole-v1", max_episode_steps=8)

class Mine(DQN):
    def __init__(self, env, omega: float = 5.0, **kwargs):
        super().__init__(env, **kwargs)
        self.omega = omega

    def next_value(self, batch):
        return (self.omega * self.q_target(batch.next_obs)).logsumexp(-1) / self.omega

def triple(t):
    # The first worker to train on this says who it is, and waits here to be killed.
    if os.path.exists("is_worker") and len(t.reward) > 7 and not os.path.exists("../caught"):
        with open("pid", "w") as file:
            file.write(str(os.getpid()))
        os.replace("pid", "../caught")
        time.sleep(120)
    return 3 * t.reward
"""


def wait_until(condition, study):
    deadline = time.monotonic() + 120
    while not condition():
        assert not study.done(), study.result()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_study_survives_a_killed_worker_and_needs_no_shared_file(tmp_path):
    file, caught, workers = tmp_path / "mine.py", tmp_path / "caught", []
    file.write_text(USER_FILE)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        ThreadPoolExecutor(1) as background,
        distributed.LocalCluster(
            n_workers=0, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
    ):
        future = background.submit(
            compare,
            *(f"{file}:make_env", [f"{file}:triple", "env"]),
            **{"algorithm": f"{file}:Mine", "omega": 2, "seeds": 2, "final_episodes": 2},
            **{"total_steps": 128, "eval_every": 64, "learning_starts": 32, "compile": False},
            scheduler=cluster.scheduler_address,
        )
        wait_until(lambda: len(cluster.scheduler.tasks) == 2, future)
        file.unlink()
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--host=127.0.0.1", "--local-directory=."]
        command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        try:
            for name in ("first", "second"):
                (tmp_path / name).mkdir()
                (tmp_path / name / "is_worker").touch()
                workers.append(subprocess.Popen(command, cwd=tmp_path / name))
            wait_until(lambda: caught.exists() and len(cluster.scheduler.workers) == 2, future)
            next(worker for worker in workers if worker.pid == int(caught.read_text())).kill()
            study = future.result(120)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()

    assert not study.failed
    assert [arm.outcome.scale for arm in study.arms] == [3, 1]
    episodes = study.arms[0].outcome.episodes
    assert (episodes["shaped_return"] == 3 * episodes["return"]).all()
    assert episodes["env_steps"].max() > 120


@pytest.mark.slow
def test_an_arm_with_env_workers_trains_on_a_worker_that_may_start_no_process():
    settings = {"seeds": 2, "total_steps": 64, "env_workers": 2, "final_episodes": 2}
    study = functools.partial(
        compare, "CartPole-v1", ["env", "pole_angle"], compile=False, **settings
    )
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        there = study(scheduler=cluster.scheduler_address)
    here = study(workers=1)
    assert not there.failed and not here.failed
    assert [arm.outcome.curves for arm in there.arms] == [arm.outcome.curves for arm in here.arms]
