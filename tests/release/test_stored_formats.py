"""What earlier releases stored must open, resume and predict as it did then."""

import json
import pathlib
import shutil

import pytest

import roberta_jax
from roberta_jax import InputError
from tests import support
from tests.release import freeze


@pytest.fixture(
    params=sorted(pathlib.Path(__file__).parent.glob("version_*")), ids=lambda x: x.name
)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(pathlib.Path("expected.json").read_text())


@pytest.mark.parametrize("run", freeze.INPUTS)
def test_a_stored_run_predicts_and_resumes_the_same(expected, run, caplog):
    assert freeze.scores(run, run) == pytest.approx(expected[run]["stopped"], rel=1e-4)
    freeze.train(run)
    assert f"Resuming at step {freeze.STOPPED_AT}" in caplog.text
    losses = support.logged(pathlib.Path(run), "loss")
    assert losses == pytest.approx(expected[run]["losses"], rel=1e-4)
    assert freeze.scores(run, run) == pytest.approx(expected[run]["finished"], rel=1e-3)


def test_a_stored_sweep_keeps_its_scores_and_a_report_its_keys(expected):
    then = expected["sweep"]
    roberta_jax.report("sweep", "report")
    (now,) = json.loads(pathlib.Path("report/report.json").read_text())["settings"]
    assert now.keys() >= then.keys() and now["runs"][0].keys() >= then["runs"][0].keys()
    assert (now["median"], now["runs"][1]["score"]) == (then["runs"][0]["score"], None)


def test_a_stored_export_predicts_as_its_run(expected):
    found = freeze.scores("export", "classifier")
    assert found == pytest.approx(expected["classifier"]["stopped"], rel=1e-4)


def test_a_newer_export_is_refused(expected):
    path = pathlib.Path("export/config.json")
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"roberta_jax": {"format_version": 99}})
    )
    with pytest.raises(InputError, match="format version 99.*Upgrade"):
        roberta_jax.load("export")


def test_a_stored_tokenizer_and_text_give_the_stored_corpus(expected):
    roberta_jax.prepare("text.txt", "tokenizer", "again", overrides={"data.max_length": 32})
    stored, again = support.contents("corpus"), support.contents("again")
    assert {
        name: again[name] for name in stored if "tokenizer" not in name
    }.items() <= stored.items()


@pytest.mark.parametrize("manifest", ["pretrained/run.json", "corpus/corpus.json"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored | {"format_version": 99}, "format version 99.*Upgrade"),
        (lambda stored: {"format_version": stored["format_version"]}, r"\.json (lacks|is damaged)"),
        (lambda stored: [stored], "not written by roberta_jax"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(expected, manifest, change, message):
    path = pathlib.Path(manifest)
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    before = support.contents(".")
    with pytest.raises(InputError, match=message):
        freeze.train("pretrained")
    assert support.contents(".") == before
