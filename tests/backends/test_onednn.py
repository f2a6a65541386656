import numpy as np
import pytest
import torch
from torch.nn import functional

from dqn.backends.numba.network import buffers, onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.mark.parametrize("rows", [1, 4, 32, 511])
@pytest.mark.parametrize("stride", [1, 2])
def test_values_and_gradients_are_those_of_float64(rows, stride):
    torch.manual_seed(rows)
    given = [
        torch.randn(rows, 1001 * stride)[:, ::stride],
        torch.randn(512, 1001),
        torch.randn(512),
    ]
    tuned = [tensor.requires_grad_() for tensor in given]
    plain = [tensor.detach().double().requires_grad_() for tensor in given]
    ours, expected = onednn.linear(*tuned), functional.linear(*plain)
    assert "Product" in str(ours.grad_fn.next_functions)
    upstream = torch.randn(rows, 512)
    ours.backward(upstream)
    expected.backward(upstream.double())
    for got, wanted in [
        (ours, expected),
        *((a.grad, b.grad) for a, b in zip(tuned, plain, strict=True)),
    ]:
        torch.testing.assert_close(got.double(), wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_a_product_of_whole_blocks_is_that_of_float64(orders, monkeypatch):
    monkeypatch.setattr(onednn, "has_wider_vectors", lambda: True)
    monkeypatch.delattr(torch, "mm")  # so that only oneDNN can give the product
    rng, product = np.random.default_rng(0), buffers.empty(128, 256)
    left = rng.normal(size=(128, 192)).astype(np.float32, order=orders[0])
    right = rng.normal(size=(192, 256)).astype(np.float32, order=orders[1])
    buffers.multiply(left, right, product)
    np.testing.assert_allclose(product, left.astype(float) @ right, atol=1e-4)
