"""What a notebook's user has at hand, and does twice."""

import json
import re
from unittest import mock

import jax
import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.batching.training_set import TrainingSet
from roberta_jax.reading.classes.examples import Labelled
from tests import support
from tests.tasks import samples

SETTINGS = {"train.steps": 2, "data.id_column": "Ticket ID", "data.class_weights": {"baker": 2}}
SETTINGS["augment.method"] = "aeda"


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    rows = [f"T-{n};{x['text']};{x['label']}\n" for n, x in enumerate(samples.rows("classes", 30))]
    (path := tmp_path_factory.mktemp("sheet") / "a.csv").write_text(
        "Ticket ID;text;label\n" + "".join(rows)
    )
    return path


@pytest.fixture(scope="module")
def run(sheet, trained_run):
    folder = sheet.with_name("run")
    roberta_jax.finetune("classify", sheet, f"{trained_run}@6", folder, overrides=SETTINGS)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return roberta_jax.load(run)


def test_the_users_ids_come_back(model, run, sheet, tmp_path):
    ids = [f"T-{n}" for n in range(30)]
    assert [row["id"] for row in roberta_jax.predict(run, sheet)] == ids
    roberta_jax.evaluate(run, sheet, predictions=tmp_path / "a.jsonl")
    assert [row["id"] for row in support.read_json_lines(tmp_path / "a.jsonl")] == ids
    assert model.predict({"id": 7, "text": "The baker."})[0]["id"] == 7
    with pytest.raises(InputError, match="no column 'Tiket'"):
        list(roberta_jax.predict(run, sheet, overrides={"data.id_column": "Tiket"}))


def test_a_finished_run_does_not_take_on_a_new_rate(run, sheet, trained_run):
    changed = SETTINGS | {"optimizer.learning_rate": 0.1}
    before = support.contents(run)
    with pytest.raises(InputError, match="finished, and was trained with .*rate=0.001"):
        roberta_jax.finetune("classify", sheet, f"{trained_run}@6", run, overrides=changed)
    assert support.contents(run) == before


def test_an_export_names_every_run_that_led_to_it(run, prepared, torch_folder, tmp_path):
    def exported(model):
        roberta_jax.export(model, out := tmp_path / model.name)
        return json.loads((out / "config.json").read_text())["roberta_jax"]

    assert [(x["task"], x["data"], x["step"]) for x in exported(run)["history"]] == [
        ("mlm", [prepared.name], 6),
        ("classify", ["a.csv"], 2),
    ]
    assert exported(torch_folder)["history"] == [{"model": torch_folder.name}]


def test_augmenting_does_not_count_as_training_longer_rows(run, tokenizer):
    texts = [row["text"] for row in samples.rows("classes", 30)]
    longest = 2 + max(map(len, tokenizer.encode(texts)))
    assert 32 <= json.loads((run / "run.json").read_text())["trained_length"] <= max(32, longest)


def test_a_runs_dev_rows_can_be_read_with_its_settings(run, tmp_path):
    rows = support.write_json_lines(tmp_path / "a.jsonl", [{"id": "T-1", "0": "a", "1": "b"}])
    by_position = {"data.text_columns": "0", "data.label_column": "1", "data.id_column": "2"}
    task = samples.task_for("classify", by_position)
    assert task.reader.for_dev([Labelled(("a",), "b")]).read(
        str(rows), "dev", "utf-8"
    ).examples == [Labelled(("a",), "b", "T-1")]
    assert roberta_jax.evaluate(run, run / "dev.jsonl")["examples"] == 3


def test_what_is_not_text_is_never_taken_for_it(model, sheet, caplog):
    for inputs, message in ((sheet, "predict_file"), ([float("nan")], "NaN")):
        with pytest.raises(InputError, match=message):
            model.predict(inputs)
    with pytest.raises(InputError, match="should be text"):
        model.tokenize(["The baker."])
    model.predict(str(sheet))
    assert "use `predict_file`" in caplog.text


@pytest.mark.slow
def test_a_run_compiles_each_declared_shape_at_most_once(trained_run, tmp_path, caplog):
    rows = [{"text": "a " * number, "label": number % 2} for number in range(1, 61)]
    data, settings = support.write_json_lines(tmp_path / "a.jsonl", rows), {"train.epochs": 3}
    spy = mock.create_autospec(TrainingSet.usual_shape, side_effect=TrainingSet.usual_shape)
    with jax.log_compiles(), mock.patch.object(TrainingSet, "usual_shape", spy):
        roberta_jax.finetune("classify", data, trained_run, tmp_path / "run", overrides=settings)
    _, layouts = spy.call_args.args
    compiled = len(re.findall(r"Compiling (?:jit\()?_update", caplog.text))
    assert 0 < compiled <= len(layouts.shapes) <= 5
    assert caplog.text.count("Compiling the training step") == compiled


def test_a_model_for_single_texts_says_that_it_reads_no_pair(model, caplog):
    model.predict([{"text": "The baker came.", "note": "At dawn."}])
    assert "does not read" not in caplog.text
    model.predict([{"text": "The baker came.", "text_pair": "At dawn."}])
    assert "does not read 'text_pair'" in caplog.text


def test_an_empty_text_keeps_its_row_and_gets_no_label(model, tmp_path, caplog):
    (tmp_path / "a.csv").write_text("id,text\n1,\n2,The baker.\n3, \n")
    first, second, third = model.predict_file(tmp_path / "a.csv")
    assert first == {"id": "1", "label": None, "probabilities": None} == third | {"id": "1"}
    assert second == model.predict({"id": "2", "text": "The baker."})[0]
    assert "2 inputs have no text, and so no prediction, first at" in caplog.text
    empty = model.predict(["", {"text": None}, {"text": float("nan")}])
    assert [row["label"] for row in empty] == [None] * 3
