"""The TPU kernels run in Pallas's interpreter here, and every kernel is lowered for its chip."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from roberta_jax.devices import kernel_choice
from roberta_jax.devices.sharding import Devices
from roberta_jax.model.attention import attend
from roberta_jax.model.compute import Compute
from roberta_jax.model.families.roberta import Roberta
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.planned_step import PlannedStep, planned_architecture
from roberta_jax.tasks.mlm.objective import MaskedLMObjective, empty_batch
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.step import Trainer
from tests.stand_ins import tpus

SLOW = pytest.mark.acceptance


def packed_ids(rows, length):
    return np.stack([np.repeat([1, 2, 3, 0], [50 + x, 1, length - 60, 9 - x]) for x in range(rows)])


def attention_and_gradients(compute, shape):
    *inputs, cotangent = np.random.default_rng(0).normal(size=(4, *shape)).astype(np.float32)

    @jax.jit
    def both(*heads):
        ids, key = jnp.asarray(packed_ids(*shape[:2])), jax.random.key(7)
        result, backward = jax.vjp(lambda *x: attend(*x, ids, compute, key), *heads)
        return result, *backward(cotangent)

    return np.array(both(*inputs))


@pytest.mark.parametrize(
    ("kernel", "rate", "shape", "fsdp", "tensor", "devices"),
    [
        ("splash", 0.0, (4, 128, 2, 64), 1, 2, 4),
        # Each device has three heads, half a block short, and rows that need padding.
        ("pallas", 0.1, (4, 136, 6, 64), 2, 2, 8),
        pytest.param("pallas", 0.1, (2, 512, 12, 64), 1, 1, 1, marks=SLOW),
        pytest.param("pallas", 0.1, (4, 128, 3, 32), 1, 2, 4, marks=SLOW),
        pytest.param("pallas", 0.5, (2, 128, 4, 128), 1, 4, 8, marks=SLOW),
        pytest.param("pallas", 0.0, (2, 200, 2, 64), 2, 1, 2, marks=SLOW),
    ],
)
def test_a_kernel_matches_the_reference_with_gradients(kernel, rate, shape, fsdp, tensor, devices):
    plain = Compute(attention_dropout=rate)
    expected = attention_and_gradients(plain, shape)
    with jax.set_mesh(Devices.arrange(fsdp, tensor, jax.devices()[:devices]).mesh):
        fused = dataclasses.replace(plain, attention=kernel, interpret=True)
        found = attention_and_gradients(fused, shape)
    print(f"Largest difference: {np.abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("remat", [True, pytest.param(False, marks=SLOW)])
def test_a_scanned_and_sharded_encoder_drops_what_the_reference_drops(remat):
    architecture, rng = Roberta(50, 2, 256, 4, 64), np.random.default_rng(0)
    plain = Compute(dropout=0.1, attention_dropout=0.1)
    shapes = MaskedLM().blueprint(architecture, plain).shapes
    # Large enough weights that attention is far from uniform.
    parameters = jax.tree.map_with_path(
        lambda path, x: np.float32(rng.normal(path[-1].key == "scale", 0.06, x.shape)), shapes
    )
    ids, examples = rng.integers(50, size=(4, 128)), packed_ids(4, 128)
    cotangent = rng.normal(size=(4, 128, 256)).astype(np.float32)

    def hidden_and_gradients(compute, parameters):
        model = MaskedLM().blueprint(architecture, compute)

        def total(parameters):
            hidden = model.bind(parameters).encoder(ids, examples, jax.random.key(3))
            return (hidden * cotangent).sum(), hidden

        gradients, hidden = jax.jit(jax.grad(total, has_aux=True))(parameters)
        return np.asarray(hidden), np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradients)])

    expected = hidden_and_gradients(plain, parameters)
    fused = dataclasses.replace(
        plain, attention="pallas", interpret=True, unroll=False, remat=remat
    )
    devices = Devices.arrange(2, 2, jax.devices())
    with jax.set_mesh(devices.mesh):
        found = hidden_and_gradients(fused, devices.place_parameters(parameters))
    for ours, theirs in zip(found, expected, strict=True):
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"Largest difference over the largest entry: {error:.1e}")
        assert error < 1e-5


def test_a_kernel_without_dropout_refuses_to_ignore_it():
    with pytest.raises(ValueError, match="has no dropout"):
        attention_and_gradients(Compute(attention="splash", attention_dropout=0.1), (2, 128, 2, 64))


def lowered(trainer, rows, platform):
    batch = {
        name: jax.ShapeDtypeStruct((1, rows, *x.shape[1:]), x.dtype)
        for name, x in empty_batch(512, 77).items()
    }
    return trainer.lower(batch, platform=platform).as_text()


def test_the_gpu_step_lowers_to_cudnn_in_a_form_that_can_be_cached(monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo as kernel

    # These ask the driver, and there is none here.
    monkeypatch.setattr(kernel, "check_cudnn_version", lambda: 92_000)
    monkeypatch.setattr(kernel, "check_compute_capability", lambda capability: True)
    monkeypatch.setattr(kernel, "is_cuda_compute_capability_equal", lambda capability: True)
    compute = Compute("bfloat16", dropout=0.1, attention="cudnn")
    model = MaskedLM().blueprint(Roberta(50_265, 2, 768, 12, 3072), compute)
    devices = Devices.arrange(2, 2, jax.devices())
    trainer = Trainer(model, MaskedLMObjective(), Optimizer(9, 1e-4, 0, 0), devices, 0)
    program = lowered(trainer, 8, "cuda")
    assert "__cudnn$fmha" in program and "Backward" in program
    # This call holds an address in memory, which differs in every process.
    assert "CustomSPMDPartitioning" not in program and "LayoutConstraint" not in program


@pytest.mark.parametrize(
    ("preset", "settings", "kernel"),
    [
        ("pretrain:base", {}, "attention_backward_kernel"),
        ("pretrain:base-fast", {}, "splash_mha_dkv"),
        pytest.param("pretrain:large", {}, "attention_backward_kernel", marks=SLOW),
        (
            "pretrain:large",
            {"mesh.fsdp": 2, "mesh.tensor": 4, "model.remat": True},
            "attention_back",
        ),
    ],
)
def test_the_papers_steps_lower_for_tpu_with_a_fused_kernel(monkeypatch, preset, settings, kernel):
    monkeypatch.setattr(Devices, "first", tpus("v5e:2x4")[0])
    monkeypatch.setattr(kernel_choice, "try_kernels", None)  # Absent devices run nothing.
    config = resolve_settings(preset, settings)
    step = PlannedStep(config, planned_architecture(config, None), absent_devices=jax.devices())
    program = lowered(step.trainer, 32, "tpu")
    assert "tpu_custom_call" in program and kernel in program
    # Neither an array of attention weights, nor what only the CPU needs.
    assert "x512x512xf32>" not in program and "LayoutConstraint" not in program
