"""What every released format wrote keeps opening. `fixtures/write.py` makes these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import gap

from rl_lightning import load
from rl_lightning.cli.commands import run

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
    run(["train", config["algorithm"], config["env"], "--config", "run/config.yaml"])
    folders = [Path("run"), *Path("lightning_logs").glob("*/version_0")]
    assert gap(*(load(folder / "checkpoints/last.ckpt") for folder in folders)) < 1e-4
    np.testing.assert_allclose(
        *(np.loadtxt(folder / "episodes.csv", delimiter=",", skiprows=1) for folder in folders),
        atol=1e-4,
    )
