"""What `export --int8` keeps or refuses, and when each of a folder's files is used."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import roberta_jax
from roberta_jax import InputError, RunError
from roberta_jax.cli.main import main
from tests import support
from tests.tasks import samples
from tests.text.drawn_tokenizers import change

pytestmark = [pytest.mark.slow, pytest.mark.patches_nothing_traced]
ROWS = samples.rows("label_sets", 240, seed=1)
TEXTS = [row["text"] for row in ROWS[:20]]
IN_JAX = {"train.precision": "float32"}


@pytest.fixture(scope="module")
def run(torch_folder, tmp_path_factory):
    """It has thresholds, and a head that reads the tokens' mean."""
    folder = tmp_path_factory.mktemp("run")
    settings = {"train.steps": 150, "data.max_length": 96, "model.fit_head": True}
    settings["optimizer.learning_rate"] = 3e-3
    rows = samples.rows("label_sets", 200)
    roberta_jax.finetune("classify", rows, torch_folder, folder, overrides=settings)
    return folder


@pytest.fixture(scope="module")
def export(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return folder, roberta_jax.export(run, folder, int8=True, data=ROWS)


@pytest.fixture
def copy(export, tmp_path):
    return shutil.copytree(export[0], tmp_path / "copy")


@pytest.fixture
def traced_already(export, monkeypatch):
    import onnx

    graph = onnx.load(export[0] / "onnx/model.onnx")
    monkeypatch.setattr("roberta_jax.deployment.onnx_export.trace", lambda *_: graph)
    return graph


def chances(model, **options):
    return np.array(
        [[*x["probabilities"].values()] for x in roberta_jax.predict(model, TEXTS, **options)]
    )


def test_the_cards_loss_is_what_evaluate_finds(run, export):
    folder, found = export[0], export[1]["int8"]
    exact, rounded = (roberta_jax.evaluate(folder, ROWS, int8=x)["micro_f1"] for x in (False, True))
    assert exact == roberta_jax.evaluate(run, ROWS)["micro_f1"] == found["float32"] > 0.8
    assert rounded == found["int8"] >= exact - 0.005
    assert f"| {100 * (exact - rounded):.2f} |" in (folder / "README.md").read_text()


def test_int8_is_used_only_when_asked_for(export, capsys, tmp_path):
    folder = export[0]
    exact, rounded = chances(folder, overrides=IN_JAX), chances(folder, int8=True)
    np.testing.assert_allclose(chances(folder), exact, atol=1e-4)
    assert 1e-4 < np.abs(rounded - exact).max() < 0.5
    assert (chances(roberta_jax.load(folder, int8=True)) == rounded).all()
    assert (chances(roberta_jax.load(folder), int8=True) == rounded).all()
    np.testing.assert_allclose(chances([folder, folder], int8=True), rounded)
    file = support.write_json_lines(tmp_path / "texts.jsonl", [{"text": TEXTS[0]}])
    assert main(["predict", str(folder), str(file), "--int8"]) == 0
    printed = json.loads(capsys.readouterr().out)["probabilities"]
    np.testing.assert_allclose([*printed.values()], rounded[0], atol=1e-6)


def test_what_the_file_cannot_give_comes_from_jax(run, export):
    model, original = roberta_jax.load(export[0]), roberta_jax.load(run)
    np.testing.assert_allclose(model.embed(TEXTS), original.embed(TEXTS), atol=1e-5)
    with pytest.raises(InputError, match="no int8 file .* for the task embed"):
        roberta_jax.load(export[0], int8=True).embed(TEXTS)
    with pytest.raises(InputError, match="train.precision is for JAX"):
        roberta_jax.load(export[0], int8=True, overrides=IN_JAX)
    with pytest.raises(InputError, match="make one with `export --int8"):
        roberta_jax.load(run, int8=True)


def test_without_onnx_runtime_jax_answers(export, monkeypatch):
    monkeypatch.setattr("roberta_jax.inference.onnx_choice.has_onnx_runtime", lambda: False)
    assert not roberta_jax.load(export[0])._predictor.onnx
    with pytest.raises(InputError, match=r"extra \[onnxruntime\]"):
        roberta_jax.load(export[0], int8=True)


def train_further(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["classifier.out_proj.bias"] += 1
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def cut_short(folder):
    for path in folder.glob("onnx/*.onnx"):
        path.write_bytes(path.read_bytes()[:-100])


def reconfigure(folder):
    change(folder / "config.json", layer_norm_eps=0.1)


@pytest.mark.parametrize("alter", [train_further, cut_short, reconfigure])
def test_a_file_that_no_longer_is_the_model_is_not_used(copy, alter, caplog):
    alter(copy)
    assert (chances(copy) == chances(copy, overrides=IN_JAX)).all()
    assert "has changed since `export` made and checked onnx/model.onnx" in caplog.text
    with pytest.raises(InputError, match="has changed since"):
        roberta_jax.load(copy, int8=True)


def test_other_labels_are_refused_as_in_jax(copy):
    change(copy / "config.json", id2label={0: "baker", 1: "rain"})
    with pytest.raises(InputError, match="shape"):
        roberta_jax.load(copy)


def test_a_loaded_model_takes_no_weights_that_came_later(copy):
    model = roberta_jax.load(copy)
    before = chances(model)
    train_further(copy)
    assert chances(model, overrides={"train.batch_size": 1}) == pytest.approx(before, abs=1e-5)
    for use in (lambda: model.embed(TEXTS), lambda: model.module):
        with pytest.raises(InputError, match="has changed since it was loaded"):
            use()


def test_rows_that_the_model_only_guesses_prove_nothing(run, traced_already, tmp_path):
    shifted = [x | {"label": y["label"]} for x, y in zip(ROWS, ROWS[1:], strict=False)]
    with pytest.raises(RunError, match="cannot show what it would lose"):
        roberta_jax.export(run, tmp_path, int8=True, data=shifted)


def test_another_tools_file_is_not_used(copy):
    (copy / "onnx/made_from.json").write_text("{")
    assert not roberta_jax.load(copy)._predictor.onnx
    (copy / "onnx/made_from.json").unlink()
    assert not roberta_jax.load(copy)._predictor.onnx


@pytest.mark.parametrize(
    ("fault", "other_limit"), [("loses", "MOST_DRIFT"), ("drift beyond", "MOST_POINTS_LOST")]
)
def test_a_ruined_int8_file_is_refused(
    fault, other_limit, run, traced_already, monkeypatch, tmp_path
):
    """By its score, and by its drift, each alone."""
    from roberta_jax.deployment import int8_check, quantizing

    # The words' embeddings get three levels, and every token is rounded to zeros.
    monkeypatch.setattr(quantizing, "LARGEST_VALUE", 1)
    monkeypatch.setitem(quantizing._CONSTANTS, "int8/step", np.float32(4))
    monkeypatch.setattr(int8_check, other_limit, np.inf)
    with pytest.raises(RunError, match=rf"No int8 file .* {fault}.* micro_f1 goes from .* on 240 "):
        roberta_jax.export(run, tmp_path, int8=True, data=ROWS)
    assert sorted(x.name for x in (tmp_path / "onnx").iterdir()) == ["made_from.json", "model.onnx"]
    assert "quantized" not in (tmp_path / "README.md").read_text()
    assert roberta_jax.load(tmp_path)._predictor.onnx


def test_a_product_with_outliers_is_the_first_to_stay_in_float32(traced_already, tmp_path):
    import onnx

    from roberta_jax.deployment import quantizing

    nodes, rng = quantizing.products(traced_already), np.random.default_rng(0)
    harmed = next(x for x in nodes if "layer.1.output.dense" in x.name)
    weights = {x.name: x for x in traced_already.graph.initializer}
    matrix = onnx.numpy_helper.to_array(weights[harmed.input[1]]).copy()
    matrix[0] = 0  # So the result owes nothing to the one feature that sets each token's scale.
    weights[harmed.input[1]].raw_data = matrix.tobytes()
    values = {x.input[0]: rng.normal(size=(9, weights[x.input[1]].dims[0])) for x in nodes}
    values[harmed.input[0]][:, 0] = 500
    ranked = quantizing.most_harmed_first(traced_already, lambda x, _: [*map(values.get, x)], [{}])
    assert ranked[0] == harmed.output[0]
    rounded = quantizing.quantized(traced_already, ranked[1:])
    assert [x.name for x in quantizing.products(rounded)] == [harmed.name]
    products = {x.input[1] for x in rounded.graph.node if x.op_type == "MatMulIntegerToFloat"}
    arrays = [
        onnx.numpy_helper.to_array(x) for x in rounded.graph.initializer if x.name in products
    ]
    assert 2 * 255 * max(int(np.abs(x).max()) for x in arrays) < 2**15, "It would saturate."


def test_a_wrong_graph_is_refused_and_nothing_is_written(run, traced_already, tmp_path):
    norm = next(x for x in traced_already.graph.initializer if x.name.endswith("LayerNorm.weight"))
    norm.raw_data = (np.frombuffer(norm.raw_data, np.float32)[::-1]).tobytes()
    with pytest.raises(RunError, match="outputs differ"):
        roberta_jax.export(run, tmp_path / "out", onnx=True)
    assert not (tmp_path / "out").exists()


def test_large_weights_get_a_file_of_their_own(run, export, traced_already, monkeypatch, tmp_path):
    monkeypatch.setattr("roberta_jax.deployment.graph_files.MOST_WEIGHT_BYTES", 1000)
    roberta_jax.export(run, tmp_path, int8=True, data=ROWS)
    assert len([*tmp_path.glob("onnx/*.onnx_data")]) == 2
    for int8 in (False, True):
        assert (chances(tmp_path, int8=int8) == chances(export[0], int8=int8)).all()


def test_mistakes_show_before_anything_is_traced(run, export, torch_folder, tmp_path):
    unknown = [{"text": "A text.", "label": ["storm"]}]
    for model, options, message in [
        (export[0], {"int8": True}, "Give labelled examples with --data"),
        (torch_folder, {"int8": True, "data": ROWS}, "for fine-tuned models"),
        (run, {"onnx": True, "data": ROWS}, "Add --int8"),
        (run, {"int8": True, "data": ROWS[:5]}, "5 examples, too few"),
        (run, {"int8": True, "data": [*ROWS, *unknown]}, "no label 'storm'"),
        (run, {"int8": True, "data": ROWS, "overrides": {"data.max_length": 9}}, "no effect"),
        (run, {"overrides": {"data.label_column": "topic"}}, "no effect"),
    ]:
        with pytest.raises(InputError, match=message):
            roberta_jax.export(model, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
