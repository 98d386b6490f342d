import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import roberta_jax
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.model import attention
from roberta_jax.model.dropout import dropout
from roberta_jax.model.products import matmul
from roberta_jax.model.roberta import roberta
from roberta_jax.model.spec import Architecture, Compute, Head
from roberta_jax.tasks.mlm import MaskedLMObjective, empty_batch
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.sharding import Devices
from roberta_jax.training.step import Trainer
from roberta_jax.workflows.pretrain import new_architecture
from roberta_jax.workflows.settings import preset
from tests import parity, support

BASE = Architecture(50_265, 12, 768, 12, 3072)


@pytest.mark.parametrize(("size", "count"), [("base", 124_697_433), ("large", 355_412_057)])
def test_parameter_counts_are_the_released_models(size, count):
    architecture = new_architecture(preset(f"pretrain:{size}"), 50_265)
    assert roberta(architecture, Head("mlm"), Compute()).parameter_count == count


@pytest.mark.parametrize("compute", [Compute(), Compute(remat=True, unroll=False)])
def test_loss_and_gradients_are_pytorchs(torch_folder, compute):
    parity.check_loss_and_gradients(torch_folder, support.stories(3).split("\n\n"), compute)


def test_packed_texts_get_pytorchs_hidden_states(torch_folder):
    parity.check_hidden_states(torch_folder, support.mixed_scripts(30))


def test_bfloat16_stays_close_to_float32(torch_folder, text_file):
    losses = [
        roberta_jax.evaluate(torch_folder, text_file, overrides={"train.precision": dtype})["loss"]
        for dtype in ("float32", "bfloat16")
    ]
    assert losses[0] != losses[1] and losses[1] == pytest.approx(losses[0], rel=0.01)


@pytest.mark.parametrize("shapes", [((7, 16), (16, 40)), ((2, 3, 8, 24), (2, 3, 24, 4))])
def test_bfloat16_products_have_the_right_gradients(shapes):
    left, right = (np.random.default_rng(0).normal(size=x).astype(np.float32) for x in shapes)
    ours = jax.jit(jax.grad(lambda a, b: jnp.sin(matmul(a, b) / 8).sum(), (0, 1)))
    gradients = ours(left.astype(jnp.bfloat16), right)
    cotangent = np.cos(left @ right / 8) / 8
    assert [x.dtype for x in gradients] == [jnp.bfloat16, jnp.float32]
    np.testing.assert_allclose(gradients[0].astype(np.float32), cotangent @ right.mT, atol=0.03)
    np.testing.assert_allclose(gradients[1], left.mT @ cotangent, atol=0.03)


def test_dropout_is_unbiased_independent_and_the_same_backwards():
    ones, key = jnp.ones((8, 256, 256)), jax.random.key(0)
    kept, gradient = jax.vjp(lambda x: dropout(x, 0.1, key), ones)
    assert np.unique(kept) == pytest.approx([0, 1 / 0.9])
    assert (gradient(ones)[0] == kept).all()
    dropped = np.asarray(kept == 0)
    assert dropped.mean() == pytest.approx(0.1, abs=0.002)
    others = [np.roll(dropped, 1, axis) for axis in range(3)]
    for other in (*others, dropout(ones, 0.1, jax.random.key(1)) == 0):
        assert (dropped & other).mean() == pytest.approx(0.01, abs=0.001)


@pytest.mark.parametrize("rates", [{"dropout": 0.1}, {"attention_dropout": 0.1}])
def test_each_dropout_rate_acts_only_with_a_key(torch_folder, rates):
    stored, ids = open_model(torch_folder), np.arange(4, 20)[None]

    def hidden(compute, key):
        model = roberta(stored.architecture, Head("mlm"), compute)
        return jax.jit(lambda x: model.bind(x).encoder(ids, np.ones_like(ids), key))(
            stored.parameters
        )

    plain = hidden(Compute(), jax.random.key(0))
    assert (hidden(Compute(**rates), None) == plain).all()
    assert np.abs(hidden(Compute(**rates), jax.random.key(0)) - plain).max() > 1e-3


@pytest.mark.parametrize(
    ("platform", "dtype", "rate", "backend"),
    [
        ("tpu", "bfloat16", 0, "splash"),
        ("gpu", "bfloat16", 0, "cudnn"),
        ("cpu", "bfloat16", 0, "reference"),
        ("tpu", "bfloat16", 0.1, "reference"),
        ("gpu", "bfloat16", 0.1, "reference"),
        ("gpu", "float32", 0, "reference"),
    ],
)
def test_a_fused_kernel_is_never_chosen_with_dropout(platform, dtype, rate, backend):
    assert attention.choose_backend(platform, dtype, rate, BASE, 512) == backend


def attention_and_gradients(attend, dtype):
    rng = np.random.default_rng(0)
    *inputs, weights = rng.normal(size=(4, 4, 128, 2, 64)).astype(np.float32)
    ids = np.tile(np.repeat([1, 2, 3, 0], [50, 9, 60, 9]), (4, 1))

    def total(*heads):
        result = attend(*heads, jnp.asarray(ids))
        return (result * weights).sum(), result

    gradients, result = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(
        *(x.astype(dtype) for x in inputs)
    )
    return np.float32([result, *gradients])


def test_splash_matches_the_reference_with_gradients():
    expected = attention_and_gradients(attention.reference, np.float32)
    with jax.set_mesh(Devices.arrange(1, 2, jax.devices()[:4]).mesh):
        found = attention_and_gradients(lambda *x: attention.splash(*x, interpret=True), np.float32)
    np.testing.assert_allclose(found, expected, atol=2e-4)


def lowered_step(compute, platform):
    model = roberta(dataclasses.replace(BASE, layers=2), Head("mlm"), compute)
    trainer = Trainer(model, MaskedLMObjective(), Optimizer(9, 1e-4, 0, 0), Devices.arrange(), 0)
    batch = {name: array[None] for name, array in empty_batch(512, 77).items()}
    return trainer.lower(batch, platform=platform).as_text()


def test_the_gpu_model_lowers_to_cudnn(monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as kernel

    # These ask the driver, and there is none here.
    monkeypatch.setattr(kernel, "check_cudnn_version", lambda: 92_000)
    monkeypatch.setattr(kernel, "check_compute_capability", lambda capability: True)
    monkeypatch.setattr(kernel, "is_cuda_compute_capability_equal", lambda capability: True)
    compute = Compute("bfloat16", dropout=0.1, attention="cudnn")
    program = lowered_step(compute, "cuda")
    assert "__cudnn$fmha" in program and "Backward" in program
    assert "LayoutConstraint" not in program


@pytest.mark.parametrize(("attention", "dropout"), [("reference", 0.1), ("splash", 0.0)])
def test_the_tpu_step_lowers_without_what_only_the_cpu_needs(attention, dropout):
    compute = Compute("bfloat16", dropout=0.1, attention_dropout=dropout, attention=attention)
    program = lowered_step(compute, "tpu")
    assert ("tpu_custom_call" in program) == (attention == "splash")
    assert "LayoutConstraint" not in program
