"""What every released format wrote keeps opening. `fixtures/write.py` makes these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import fit, gap

from rl_lightning import DQN, load
from rl_lightning.cli.commands import run
from rl_lightning.core import checkpoint
from rl_lightning.types import UsageError

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = sorted(FIXTURES.glob("format_*/*"))


def each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda p: f"{p.parent.name}-{p.name}")


def resume(*flags):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    run(["train", config["algorithm"], config["env"], "--resume", "run", *flags])
    return json.loads(Path("run/summary.json").read_text())


@each(FOLDERS)
def test_every_checkpoint_predicts_what_it_did(folder):
    stored = json.loads((folder / "actions.json").read_text())
    for name, expected in stored["actions"].items():
        agent = load(folder / name)
        members = map(agent.member, range(agent.seeds))
        actions = [[m.predict(np.array(obs)) for obs in stored["observations"]] for m in members]
        np.testing.assert_allclose(actions, expected, atol=1e-5)


@each([folder for folder in FOLDERS if (folder / "summary.json").exists()])
def test_a_run_scores_what_it_did_and_goes_on(folder):
    shutil.copytree(folder, "run")
    expected = json.loads(Path("run/summary.json").read_text())["eval_return"]
    assert load("run/checkpoints/best.ckpt").score().mean(1) == pytest.approx(expected, rel=1e-4)
    episodes = Path("run/episodes.csv").read_text()
    assert resume("--total_steps", "200")["env_steps"] >= 200
    assert Path("run/episodes.csv").read_text().startswith(episodes)


@each([folder for folder in FOLDERS if (folder / "study.json").exists()])
def test_a_study_keeps_its_finished_arm_and_trains_the_other(folder):
    shutil.copytree(folder, "study")
    Path("study/arms/2.json").unlink()
    run(["compare", "--resume", "study", "--workers", "1"])
    before, after = (json.loads(Path(f, "study.json").read_text()) for f in (folder, "study"))
    assert after["arms"][0]["train_seconds"] == before["arms"][0]["train_seconds"]
    assert [arm["curves"] for arm in after["arms"]] == [arm["curves"] for arm in before["arms"]]


def test_format_1s_verdicts_are_checked_again():
    shutil.copytree(FIXTURES / "format_1/solved", "run")
    assert resume()["solved_at"] == [50]
    shutil.copytree(FIXTURES / "format_1/solved", "run", dirs_exist_ok=True)
    contents = torch.load("run/checkpoints/last.ckpt")
    callbacks = contents["callbacks"].items()  # as if it had been lucky enough to pass 100
    contents["callbacks"] = {key.replace("5.0", "100.0"): state for key, state in callbacks}
    torch.save(contents, "run/checkpoints/last.ckpt")
    summary = resume("--threshold", "100")
    assert (summary["solved_at"], summary["env_steps"]) == ([None], 100)


def test_format_1s_thresholds_go_where_they_didnt_apply():
    thresholds = {
        name: load(FIXTURES / f"format_1/{name}/checkpoints/best.ckpt").task.threshold
        for name in ("auto_scaled", "short_time_limit", "sac")
    }
    assert thresholds == {"auto_scaled": -110, "short_time_limit": None, "sac": None}


@pytest.mark.parametrize("name", ["population", "auto_scaled"])
def test_a_format_1_run_goes_on_as_one_that_never_stopped(name):
    shutil.copytree(FIXTURES / "format_1" / name, "run")
    resume("--total_steps", "200")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert config["obs_scale"] != "auto" and config["reward_scale"] is None
    run(["train", config["algorithm"], config["env"], "--config", "run/config.yaml"])
    folders = [Path("run"), *Path("lightning_logs").glob("*/version_0")]
    assert gap(*(load(folder / "checkpoints/last.ckpt") for folder in folders)) < 1e-4
    np.testing.assert_allclose(
        *(np.loadtxt(folder / "episodes.csv", delimiter=",", skiprows=1) for folder in folders),
        atol=1e-4,
    )


@each(
    [
        folder
        for folder in FIXTURES.glob("format_1/*")
        if "buffer_size" in (folder / "config.yaml").read_text()
        and (folder / "summary.json").exists()
    ]
)
def test_format_1s_replay_gives_the_samples_that_it_held(folder):
    path = folder / "checkpoints/last.ckpt"
    old = torch.load(path)["rl_lightning"]
    rows = old["training"]["data"]["replay"]["rows"]
    agent = fit(load(path), resume=path, max_steps=torch.load(path)["global_step"])
    batch, places = agent.session.dataset.replay.sample(1, 400)
    obs, next_obs = agent.obs_scaling(batch.obs), agent.obs_scaling(batch.next_obs)
    fields = (batch.discount, obs, batch.action, next_obs, batch.reward, *batch[4:6])
    again = torch.cat([x[0].reshape(agent.seeds, 400, -1).float() for x in fields], -1)
    torch.testing.assert_close(
        again, rows.take_along_dim(places[0, ..., None], 1), atol=1e-5, rtol=1e-5
    )


def test_a_format_1_run_keeps_its_defaults_under_the_program_that_began_it():
    shutil.copytree(FIXTURES / "format_1/auto_scaled", "run")
    resume("--total_steps", "200")
    given = {"hidden_sizes": [4], "eval_every": 50, "eval_episodes": 2, "learning_starts": 20}
    given |= {"steps_per_block": 10, "batch_size": 8, "buffer_size": 150, "init": "glorot"}
    path = FIXTURES / "format_1/auto_scaled/checkpoints/last.ckpt"
    for steps in (150, 200):
        agent = DQN("MountainCar-v0", reward="env+car_potential", total_steps=steps, **given)
        fit(agent, resume=path).trainer.save_checkpoint(path := "again.ckpt")
    assert gap(agent, load("run/checkpoints/last.ckpt")) == 0 and not agent.hparams.layer_norm
    with pytest.raises(UsageError, match="tau was 1.0 and is now 0.5"):
        fit(DQN("MountainCar-v0", reward="env+car_potential", tau=0.5, **given), resume=path)


def test_a_format_1_subclass_that_passes_on_no_arguments_keeps_its_defaults():
    class Fixed(DQN):
        def __init__(self, env):
            super().__init__(env, hidden_sizes=[4])

    contents = torch.load(path := FIXTURES / "format_1/auto_scaled/checkpoints/best.ckpt")
    contents["rl_lightning"]["arguments"] = {"env": "MountainCar-v0"}
    torch.save(contents, "fixed.ckpt")
    assert gap(Fixed.load_from_checkpoint("fixed.ckpt"), load(path)) == 0


def test_format_1s_sac_keeps_its_target_entropy():
    assert load(FIXTURES / "format_1/sac/checkpoints/best.ckpt").target_entropy == -1


def test_format_1s_auto_is_written_out():
    weights = checkpoint.read(FIXTURES / "format_1/auto_scaled/checkpoints/best.ckpt")["state_dict"]
    assert weights["obs_scaling.scale"].flatten().tolist() == pytest.approx([1, 0.07])


def test_format_1s_seeds_go_on_sharing_the_tensor_that_it_didnt_save():
    class Drawn(DQN):
        def __init__(self, env, **kwargs):
            super().__init__(env, **kwargs)
            self.early = torch.randn(2)

        def build_networks(self):
            super().build_networks()
            self.late = torch.randn(2)

    agent = Drawn("CartPole-v1", seeds=3)
    early, late = agent.early[0].clone(), agent.late[-1].clone()
    agent.load_state_dict(
        {k: x for k, x in agent.state_dict().items() if k not in ("early", "late")}
    )
    assert (agent.early == early).all() and (agent.late == late).all()


def test_format_1s_snapshots_and_bare_ids_are_completed():
    contents = torch.load(FIXTURES / "format_1/auto_scaled/checkpoints/last.ckpt")
    contents["rl_lightning"]["task"]["name"] = "MountainCar"
    contents["callbacks"] = {"RecordGif{}": {"snapshots": [[100, 0, weights := {}]]}}
    assert checkpoint.require_ours(contents)["task"]["id"] == "MountainCar-v0"
    assert weights["obs_scaling.scale"].flatten().tolist() == pytest.approx([1, 0.07])
