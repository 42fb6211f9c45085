"""The code that the docs and the notebook show is run."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def run(name, monkeypatch):
    Path("example.py").write_text(EXAMPLES[name])
    monkeypatch.setattr(sys, "argv", ["example.py"])
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"new-algorithms-0"}))
def test_an_example_runs(name, monkeypatch):
    run(name, monkeypatch)


def test_the_tutorial_trains_16_seeds_in_under_30_lines(monkeypatch, capsys):
    run("new-algorithms-0", monkeypatch)
    assert "of 16 seeds" in capsys.readouterr().out
    assert len(EXAMPLES["new-algorithms-0"].splitlines()) < 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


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
