"""What a notebook's user has at hand, and does twice."""

import json
import types

import pytest

import roberta_jax
from roberta_jax import InputError
from tests import support
from tests.tasks import samples

SETTINGS = {"train.steps": 2, "data.id_column": "Ticket ID", "data.class_weights": {"baker": 2}}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    rows = [f"T-{n};{x['text']};{x['label']}\n" for n, x in enumerate(samples.rows("classes", 30))]
    (path := tmp_path_factory.mktemp("sheet") / "a.csv").write_text(
        "Ticket ID;text;label\n" + "".join(rows)
    )
    return path


@pytest.fixture(scope="module")
def model(sheet, trained_run):
    start, run = roberta_jax.load(trained_run), sheet.with_name("run")
    roberta_jax.finetune("classify", sheet, start, run, overrides=SETTINGS)
    return roberta_jax.load(run)


def test_the_users_ids_come_back(model, sheet, tmp_path):
    ids = [f"T-{n}" for n in range(30)]
    assert [row["id"] for row in roberta_jax.predict(model, sheet)] == ids
    roberta_jax.evaluate(model, sheet, predictions=tmp_path / "a.jsonl")
    assert [row["id"] for row in support.read_json_lines(tmp_path / "a.jsonl")] == ids
    assert model.predict({"id": 7, "text": "The baker."})[0]["id"] == 7
    with pytest.raises(InputError, match="no column 'Tiket'"):
        list(roberta_jax.predict(model, sheet, overrides={"data.id_column": "Tiket"}))


def test_a_finished_run_does_not_take_on_a_new_rate(model, sheet, trained_run):
    run, changed = sheet.with_name("run"), SETTINGS | {"optimizer.learning_rate": 0.1}
    before = support.contents(run)
    with pytest.raises(InputError, match="finished, and was trained with .*rate=2e-05"):
        roberta_jax.finetune("classify", sheet, trained_run, run, overrides=changed)
    assert support.contents(run) == before


def test_an_export_names_every_run_that_led_to_it(model, prepared, trained_run, tmp_path):
    roberta_jax.export(model, tmp_path)
    history = json.loads((tmp_path / "config.json").read_text())["roberta_jax"]["history"]
    assert [(run["task"], run.get("init"), run["data"]) for run in history] == [
        ("mlm", None, [prepared.name]),
        ("classify", trained_run.name, ["a.csv"]),
    ]
    assert prepared.name in (tmp_path / "README.md").read_text()


def test_what_is_not_text_is_never_taken_for_it(model, sheet, caplog):
    frame = types.SimpleNamespace(columns=["text"])
    for inputs, message in ((frame, "to_dict"), (sheet, "predict_file"), ([float("nan")], "NaN")):
        with pytest.raises(InputError, match=message):
            model.predict(inputs)
    with pytest.raises(InputError, match="should be text"):
        model.tokenize(["The baker."])
    with pytest.raises(InputError, match="A path is needed here, not a list"):
        roberta_jax.finetune("classify", [{"text": "a", "label": 1}], model, sheet.with_name("new"))
    model.predict(str(sheet))
    assert "use `predict_file`" in caplog.text
