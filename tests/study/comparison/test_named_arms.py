"""Names, grids of weights, success, TensorBoard, and long rewards."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import users_envs
import yaml
from support import Page
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_lightning import rewards
from rl_lightning.cli.commands import run
from rl_lightning.study import compare
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.trial import run_arm
from rl_lightning.types import UsageError

PIER = f"{users_envs.__file__}:pier"
LONG = "env + 0.001*info.effort + 1e-9*info.is_success + 0.5*info.near"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = {"algorithm": "ppo", "seeds": 4, "total_steps": 10_240, "gamma": 0.9, "lr": 0.003}
    settings |= {"threshold": 0.9, "final_episodes": 10, "eval_every": 2_048, "compile": False}
    with ThreadPoolExecutor(1) as pool:
        folder, grid = tmp_path_factory.mktemp("study"), {"weight.info.near": [0, 0.5]}
        return compare(PIER, [LONG], grid=grid, executor=pool, log_dir=folder, **settings)


def test_a_grid_of_weights_makes_the_arms(study):
    none, much = study.arms
    assert (none.label, much.label) == ("info.near=0", "info.near=0.5")
    assert rewards.parse(study.winner) == rewards.parse(LONG).reweighted("info.near", 0)
    assert (none.success, much.success) == (1, 0)
    assert (none.terms[-1].late, much.terms[-1].late > 5) == (0, True)
    assert [curve[-1] for curve in none.outcome.success_curves] == [1] * 4


def test_a_flag_comes_with_its_evidence(study):
    assert [arm.misaligned for arm in study.arms] == [False, True]
    (warning,) = study.warnings
    assert "success rate has fallen" in warning and "growing is info.near" in warning
    saved = json.loads((study.folder / "study.json").read_bytes())
    assert saved["arms"][1]["evidence"]["term"] == "info.near"
    with pytest.raises(SystemExit, match="3"):
        words = shlex.split(study.audit_command(study.arms[1]))[1:]
        run([*words, "--total_steps", "1", "--media", "false", "--fail_on", "exploited"])


def test_each_term_and_success_have_curves(study):
    assert len(list((study.folder / "media/terms").iterdir())) == 4
    assert (study.folder / "media/success.png").exists()
    page = Page((study.folder / "report.html").read_text("utf-8"))
    assert "Each term's curve" in page.text and study.warnings[0] in page.text


def test_every_arm_is_in_tensorboard(study):
    boards = sorted((study.folder / "tensorboard").iterdir())
    assert [board.name for board in boards] == ["1_info.near_0", "2_info.near_0.5"]
    for board in boards:
        tags = EventAccumulator(str(board)).Reload().Tags()["scalars"]
        assert {"eval/return", "eval/success", "reward/info.near"} <= set(tags)


def test_a_worker_that_cannot_see_the_folder_sends_its_curves_back():
    design = Design(PIER, ["env", "-env"], seeds=1, total_steps=64, final_episodes=1)
    events = run_arm(design.arms[0], Path("elsewhere")).events
    assert any(b"eval/return" in contents for contents in events.values())
    assert not Path("elsewhere").exists()


def test_long_names_keep_to_100_columns(study):
    design = Design(PIER, [LONG, f"{'x' * 150}={LONG}"], threshold=0.9, seeds=4)
    result = type(study)(design, dict.fromkeys((1, 2), study.arms[0].outcome), None)
    assert max(map(len, str(result).splitlines())) <= 100


@pytest.mark.parametrize(
    ("arms", "grid", "captions"),
    [
        ({"plain": "env", "a=b": "-env"}, {}, ["plain", "a=b"]),
        (["the plain one = env", "-env"], {}, ["the plain one", "-env"]),
        (["a=env"], {"weight.env": [1, 2]}, ["a (env=1)", "a (env=2)"]),
        (["env + success", "env"], {"weight.env": [3]}, ["3*env + success", "3*env"]),
        ([LONG, f"{LONG} - 2*success"], {}, ["the shared terms", "… - 2*success"]),
    ],
)
def test_captions(arms, grid, captions):
    assert Design(PIER, arms, grid=grid, seeds=1).captions == captions


def test_an_arm_keeps_the_paths_of_its_terms(tmp_path):
    (tmp_path / "my.py").write_text(
        "from rl_lightning import rewards\n"
        "def near(t): return t.reward\n"
        "both = rewards.env + rewards.term(near)\n"
    )
    design = Design(PIER, ["env + 2*my.py:near", "my.py:both"], grid={"weight.near": [0.5]})
    texts = [(arm.text, arm.is_text) for arm in design.arms]
    assert texts == [("env + 0.5*my.py:near", True), ("env + 0.5*near", False)]


def test_the_command_takes_names_and_weights(capsys):
    flags = [
        "--rewards",
        "a=env + info.near",
        "--grid",
        "weight.info.near=0,1e-1",
        "--print_config",
    ]
    run(["compare", PIER, *flags])
    settings = yaml.safe_load(capsys.readouterr().out)
    assert settings["rewards"] == ["a=env + info.near"]
    assert settings["grid"] == {"weight.info.near": [0, 0.1]}


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"weight.far": [0, 1]}, "no term 'far'; its terms are env"),
        ({"weight.env": [0, "a"]}, "weight.env must be a finite number"),
    ],
)
def test_a_weight_that_cannot_be_set_is_refused(grid, words):
    with pytest.raises(UsageError, match=words):
        Design(PIER, ["env"], grid=grid)
