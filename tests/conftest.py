import pytest
import torch

from rl_lightning import quiet

torch.set_num_threads(1)  # the tests run in parallel processes


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that a test's seed_everything is undone
    monkeypatch.delenv("PL_GLOBAL_SEED")
    with quiet.libraries():
        yield
