"""A run of each kind is exported with int8, which is scored on its own dev set."""

import pytest

import roberta_jax
from tests import support
from tests.deployment.test_every_model import assert_alike
from tests.tasks import samples

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_run_and_its_onnx_files_score_alike(kind, torch_folder, tmp_path):
    (preset, own), run, out = samples.KINDS[kind], tmp_path / "run", tmp_path / "export"
    data, dev = (
        support.write_json_lines(tmp_path / f"{seed}.jsonl", samples.rows(kind, 200, seed))
        for seed in (0, 1)
    )
    settings = {"train.steps": 150, "data.max_length": 96, "optimizer.learning_rate": 3e-3}
    roberta_jax.finetune(preset, data, torch_folder, run, dev=dev, overrides=own | settings)
    found = roberta_jax.export(run, out, int8=True)["int8"]
    scores = [roberta_jax.evaluate(out, dev, int8=x)[found["metric"]] for x in (False, True)]
    assert_alike(scores, [found["float32"], found["int8"]])
    in_jax = {"train.precision": "float32"}
    assert_alike(*([*roberta_jax.predict(out, dev, overrides=x)] for x in (None, in_jax)))
