import base64
import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import Page

from rl_lightning import rewards
from rl_lightning.study import compare
from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.results import Study

MARKUP = '=1+1 <script>alert("$x$ é")</script>'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    named = rewards.term(lambda t: t.reward).relabel(name=MARKUP)
    broken = rewards.term(lambda t: t.reward / 0).relabel(name="@<iframe>")
    with ThreadPoolExecutor(1) as pool:
        return compare(
            *("CartPole-v1", ["-env", named + 3 * rewards.env, broken]),
            **{"seeds": 2, "total_steps": 64, "eval_every": 32, "max_episode_steps": 5},
            **{"final_episodes": 2, "executor": pool, "log_dir": tmp_path_factory.mktemp("study")},
        )


def test_the_report_stands_alone_and_users_text_stays_text(study):
    page = Page((study.folder / "report.html").read_text("utf-8"))
    assert not {"script", "iframe", "link"} & page.tags
    assert MARKUP in page.text and "@<iframe>" in page.text and study.verdict in page.text
    assert "25%" in page.text and "75%" in page.text  # the two terms' shares
    assert all(source.startswith("data:image/") for source in page.sources)
    images = [Image.open(io.BytesIO(base64.b64decode(s.split(",")[1]))) for s in page.sources]
    assert [image.format for image in images] == ["PNG"] * 4 + ["GIF"] + ["PNG"] * 4
    assert (images[4].n_frames, images[4].width) == (6, 2 * 600 + 4)


def test_the_csv_holds_no_formula(study):
    with (study.folder / "study.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["reward"] for row in rows[::2]] == ["'-env", f"'{MARKUP} + 3*env", "'@<iframe>"]
    assert [row["seed"] for row in rows] == ["0", "1", "2", "3", ""]
    assert [row["final_return"] for row in rows[:4]] == ["5.0"] * 4
    assert "not finite" in rows[4]["error"]


def test_the_json_is_strict(study):
    saved = json.loads((study.folder / "study.json").read_bytes(), parse_constant=pytest.fail)
    assert saved["winner"] is None
    assert saved["arms"][0]["solved_at"] == [None, None]
    assert saved["arms"][0]["area"] == {"value": 5, "low": 5, "high": 5}
    assert [arm["error"] is None for arm in saved["arms"]] == [True, True, False]


def test_two_good_arms_and_a_bad_one_have_no_single_winner(study):
    design = Design("CartPole-v1", ["env", "2*env", "3*env"], seeds=8)
    outcomes = {
        number: study.arms[0].outcome._replace(curves=np.tile(np.arange(8.0) + level, (3, 1)).T)
        for number, level in [(1, 0), (2, 100), (3, 100.5)]
    }
    result = Study(design, outcomes, None)
    assert result.winner is None
    assert result.verdict == (
        'No single winner: no clear difference between "2*env" and "3*env" with this many seeds '
        '(8 seeds an arm). Clearly slower than another arm: "env".'
    )
