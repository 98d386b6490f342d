"""What would make one answer slow, found without a clock."""

import jax
import pytest

import roberta_jax
from roberta_jax.batching.packing import fill_batch
from tests import support

pytestmark = pytest.mark.slow


def test_after_warming_up_no_call_compiles(torch_folder, caplog):
    model = roberta_jax.load(torch_folder, task="embed", overrides={"data.max_length": 32})
    with jax.log_compiles():
        model.warm_up()
        assert "Compiling jit" in caplog.text
        caplog.clear()
        for texts in (["a"], [support.stories(1)], ["the baker"] * 3, support.WHO * 100):
            model.embed(texts)
    assert "Compiling jit" not in caplog.text


@pytest.mark.parametrize("family", ["Roberta", "ModernBert"])
def test_a_call_copies_no_layers_weights(family, tokenizer, tmp_path):
    support.save_torch_model(tmp_path, tokenizer, family=family, hidden_size=256)
    predictor = roberta_jax.load(tmp_path, task="embed")._predictor
    forward = predictor.runner.run_sequences._forward
    batch = fill_batch([], 1, 8, predictor.task.fields)
    with jax.set_mesh(forward.devices.mesh):
        compiled = forward._jitted.lower(predictor.parameters, batch).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 256 * 256
