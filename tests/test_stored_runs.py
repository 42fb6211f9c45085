"""What every released format wrote keeps opening. `fixtures/write.py` makes these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from rl_lightning import load
from rl_lightning.cli.commands import run

FIXTURES = Path(__file__).parent / "fixtures"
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
