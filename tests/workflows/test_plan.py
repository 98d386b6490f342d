import importlib.util
import json

import jax.numpy as jnp
import pytest

import roberta_jax
from roberta_jax import RunError
from roberta_jax.devices import hardware
from roberta_jax.model.families.roberta import Roberta
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.step import Trainer
from roberta_jax.workflows import plan
from tests import support


def test_flops_by_formula():
    base = Roberta(50_265, 12, 768, 12, 3072)
    assert training_flops_per_token(base, 512, 0.15) == pytest.approx(602e6, rel=0.001)
    assert training_flops_per_token(base, 512, 1) == pytest.approx(801e6, rel=0.001)


@pytest.mark.acceptance
def test_accumulation_takes_no_more_memory_and_a_size_that_fits_is_found(monkeypatch):
    def planned(batch_size, micro_batch_size):
        sizes = {"train.batch_size": batch_size, "train.micro_batch_size": micro_batch_size}
        return roberta_jax.plan("pretrain:tiny", overrides={"model.layers": 1, **sizes})

    small = planned(128, 64)  # From two micro-batches on, the summed gradient is kept.
    monkeypatch.setattr(plan, "memory_bytes", lambda device: 1.25 * small["memory_bytes"])
    large = planned(8192, 64)
    assert large["fits"] and large["accumulation"] == 128
    too_large = planned(8192, 128)
    assert not too_large["fits"]
    assert large["largest_micro_batch_size"] == too_large["largest_micro_batch_size"] == 64


def test_out_of_memory_says_what_to_lower(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "update", lambda *_: jnp.ones(2**45).block_until_ready())
    with pytest.raises(RunError, match="Lower train.micro_batch_size"):
        roberta_jax.pretrain("pretrain:tiny", prepared, tmp_path, overrides=support.SMALL)


@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="libtpu is not installed.")
def test_the_tpu_compiler_builds_a_sharded_step_with_splash():
    settings = {"model.layers": 1, "train.batch_size": 16, "mesh.fsdp": 4, "mesh.tensor": 2}
    words = ("--config", "pretrain:small-fast", "--topology", "v5e:4x4", *support.flags(settings))
    ((printed, _),) = support.finish(support.start("plan", *words))
    result = json.loads(printed)
    assert result.items() >= {("devices", 16), ("fits", True), ("attention", "splash")}
    assert 0 < result["memory_bytes"] < result["capacity_bytes"] == 16 * hardware.GIB
