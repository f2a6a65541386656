import gc
import os

import pytest

import hydra_cache


def pytest_configure():
    hydra_cache.install()
    gc.set_threshold(20_000)
    os.fsync = lambda descriptor: None  # no test cuts the power, and new processes still sync


@pytest.fixture(autouse=True)
def quick_collections():
    """A garbage collection need not walk all that has been imported so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test gets its own `outputs/`."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_networks():
    """A network that a test builds must not depend on which tests ran before."""
    import torch

    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tests run side by side, and torch's threads stall when they share cores."""
    import torch  # not before dqn, which keeps its threads from spinning

    torch.set_num_threads(1)
