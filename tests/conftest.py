import pytest
import torch


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test gets its own `outputs/`."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tests run side by side, and torch's threads stall when they share cores."""
    torch.set_num_threads(1)
