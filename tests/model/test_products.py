"""The forms that suit a CPU, against the plain formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from roberta_jax.model.families.modernbert_encoder import rotated
from roberta_jax.model.products import add_to_rows, matmul


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("bfloat16", 1e-2)])
@pytest.mark.parametrize(("rows", "words"), [(24, 200), (200, 24)])
def test_the_vocabulary_product_and_its_gradients(dtype, error, rows, words):
    rng = np.random.default_rng(0)
    shapes = (rows, 8), (words, 8), (words,), (rows, words)
    x, table, bias, cotangent = (rng.standard_normal(shape, np.float32) for shape in shapes)

    def scores(x, table, bias):
        return add_to_rows(matmul(x.astype(dtype), table, transpose_right=True), bias, dtype)

    found, backward = jax.vjp(jax.jit(scores), x, table, bias)
    expected = x @ table.T + bias, cotangent @ table, cotangent.T @ x, cotangent.sum(0)
    for ours, plain in zip((found, *backward(cotangent)), expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=error * np.abs(plain).max())


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_rotation_is_a_product_of_complex_numbers(platform, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, **forms: forms[platform](x))
    x = np.random.default_rng(0).standard_normal((1, 6, 2, 8), np.float32)
    positions = np.array([[0, 1, 2, 3, 0, 1]])
    angles = positions[..., None, None] * 100.0 ** (-np.arange(4) / 4)
    turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    found = rotated(jnp.asarray(x), jnp.asarray(positions), 100.0)
    np.testing.assert_allclose(found, np.concatenate([turned.real, turned.imag], -1), atol=1e-5)
