"""The code that the docs and the notebook show is run."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from support import fit

from rl_lightning.algorithms import find

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
RELEASED = {path.stem: path.read_text() for path in ROOT.glob("tests/fixtures/programs_*/*.txt")}
TUTORIAL = "new-algorithms-0"


def run(code, monkeypatch, *flags):
    Path("example.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["example.py", *flags])
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {TUTORIAL}))
def test_an_example_runs(name, monkeypatch):
    run(EXAMPLES[name], monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(RELEASED))
def test_a_program_from_a_released_manual_still_runs(name, monkeypatch):
    run(RELEASED[name], monkeypatch)


@pytest.mark.slow
def test_the_tutorial_solves_16_seeds_in_under_30_lines(monkeypatch, capsys):
    (flags,) = re.findall(
        r"`python mellow.py (.*?)`", (ROOT / "docs/new-algorithms.md").read_text()
    )
    run(EXAMPLES[TUTORIAL], monkeypatch, *flags.split())
    assert int(re.search(r"(\d+) of 16 seeds solved", capsys.readouterr().out)[1]) >= 14
    assert len(EXAMPLES[TUTORIAL].splitlines()) < 30


@pytest.mark.slow
def test_curiosity_finds_what_dqn_does_not():
    Path("rnd.py").write_text(next(code for code in EXAMPLES.values() if "class RND" in code))
    settings = {"true_reward": "success", "total_steps": 8_000, "eval_every": 1_000}
    settings |= {"hold_steps": 1, "epsilon_end": 0.15, "updates_per_block": 16}
    agents = (
        find(x)(f"{ROOT}/examples/deep_sea.py:dive", **settings) for x in ("rnd.py:RND", "dqn")
    )
    assert [fit(agent).best().score(1).item() for agent in agents] == [1, 0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_pictures():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples/cartpole.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=240).execute()
    shown = [
        kind
        for cell in notebook.cells
        for out in cell.get("outputs", [])
        for kind in out.get("data", [])
    ]
    assert shown.count("image/gif") == 3 and shown.count("image/png") >= 3
