import pytest
import torch

from rl_lightning import quiet

torch.set_num_threads(1)  # the tests run in parallel processes


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with quiet.libraries():
        yield
