import gc

import pytest


@pytest.fixture(autouse=True)
def quick_collections():
    """Each job ends with a garbage collection, which need not walk all that pytest has imported."""
    gc.freeze()
    yield
    gc.unfreeze()
