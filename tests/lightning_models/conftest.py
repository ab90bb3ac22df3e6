import pytest
import torch

from tests import forked


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def _forked_ranks(monkeypatch):
    monkeypatch.setattr("lightning_models.distributed.ranks.subprocess", forked)
