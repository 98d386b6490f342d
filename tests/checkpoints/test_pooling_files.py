"""Folders of sentence-transformers, read and written. That library is the judge."""

import json
import shutil

import numpy as np
import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.heads.embedding import POOLING_MODES
from tests import support
from tests.tasks import pairs
from tests.tasks.pairs import with_pooling_files

TEXTS = ["The Baker", "  A ladder, twice ", "ΣΑΣ Café", support.stories(documents=3)]
PROMPTS = {"prompts": {"query": "The sailor: ", "other": "x"}, "default_prompt_name": "query"}


def vectors(model, texts=TEXTS, **options):
    return np.array([x["embedding"] for x in roberta_jax.predict(model, texts, **options)])


def assert_agree(ours, folder, texts=TEXTS):
    from sentence_transformers import SentenceTransformer

    error = np.abs(ours - SentenceTransformer(str(folder), device="cpu").encode(texts)).max()
    print(f"{folder}: largest difference {error:.1e}")
    assert error < 1e-4


@pytest.fixture(scope="module")
def bare(tokenizer, tmp_path_factory):
    return support.save_torch_model(tmp_path_factory.mktemp("bare"), tokenizer, "Model")


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-distilroberta-v1", "all-mpnet-base-v2"])
def test_published_models_give_their_own_vectors(name):
    texts = [*TEXTS, *filter(str.strip, support.mixed_scripts(40)), support.stories(documents=30)]
    assert_agree(vectors(name := f"sentence-transformers/{name}", texts), name, texts)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Roberta", "Bert", "ModernBert"])
def test_a_model_without_pooling_gives_the_mean(torch_folders, family):
    assert_agree(vectors(torch_folders[family], task="embed"), torch_folders[family])


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"encoder": {"max_seq_length": 9, "do_lower_case": True}},
        {"pooling": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}},
        {"pooling": {"pooling_mode": POOLING_MODES[::-1]}, "model": PROMPTS, "modules": ()},
        {"pooling": {"pooling_mode": POOLING_MODES, "include_prompt": False}, "model": PROMPTS},
        {"model": {"truncate_dim": 5}},
    ],
)
def test_each_setting_is_followed_and_exported(bare, tmp_path, files):
    from sentence_transformers import SentenceTransformer

    ours = vectors(folder := with_pooling_files(bare, tmp_path / "older", **files))
    assert_agree(ours, folder)
    roberta_jax.export(folder, tmp_path / "export")
    assert_agree(ours, tmp_path / "export")
    SentenceTransformer(str(folder), device="cpu").save(str(tmp_path / "newer"))
    assert_agree(vectors(tmp_path / "newer"), tmp_path / "newer")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Roberta", "Bert", "ModernBert"])
def test_a_runs_export_gives_its_vectors(torch_folders, family, tmp_path):
    data = support.write_json_lines(tmp_path / "pairs.jsonl", pairs.rows(30))
    run, out = tmp_path / "run", tmp_path / "export"
    overrides = pairs.QUICK | {"train.steps": 3, "data.max_length": 40}
    roberta_jax.finetune("embed", data, torch_folders[family], run, overrides=overrides)
    roberta_jax.export(run, out)
    ours = vectors(run)
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-5)
    assert_agree(ours, out)
    np.testing.assert_allclose(vectors(out), ours, atol=1e-6)
    support.load_torch(out, "")
    assert "library_name: sentence-transformers" in (out / "README.md").read_text()


@pytest.mark.slow
def test_training_goes_on_with_the_starting_models_pooling(bare, tmp_path):
    files = {"pooling": {"pooling_mode": "cls"}, "encoder": {"max_seq_length": 12}, "modules": ()}
    start = with_pooling_files(bare, tmp_path / "start", model=PROMPTS, **files)
    data = support.write_json_lines(tmp_path / "pairs.jsonl", pairs.rows(30))
    overrides = pairs.QUICK | {"train.steps": 1, "optimizer.learning_rate": 1e-9}
    roberta_jax.finetune("embed", data, start, tmp_path / "run", overrides=overrides)
    assert_agree(vectors(tmp_path / "run"), start)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"modules": ("Dense", "Normalize")}, "lacks 2_Dense/config.json"),
        ({"modules": ("Normalize", "Dense")}, "module Normalize in place 2 in modules.json"),
        ({"modules": ("LayerNorm",)}, "module LayerNorm in place 2"),
        ({"encoder": {"max_seq_length": 9, "query_length": 20}}, "query_length=20"),
        ({"encoder": {"query_expansion": {"length": 32}}}, "query_expansion="),
        ({"pooling": {"pooling_mode": "median"}}, "pooling_mode='median' in 1_Pooling"),
        ({"pooling": {}}, "lacks 1_Pooling/config.json"),
        ({"encoder": {"tokenizer_args": {"do_lower_case": True}}}, "tokenizer_args="),
        ({"encoder": {"max_seq_length": "long"}}, "max_seq_length='long'"),
        ({"model": {"truncate_dim": -3}}, "truncate_dim=-3"),
        ({"model": {"model_type": "SparseEncoder"}}, "model_type='SparseEncoder'"),
        ({"model": {"default_prompt_name": "query"}}, "default_prompt_name='query'"),
    ],
)
def test_what_cannot_be_followed_is_refused_only_for_vectors(bare, tmp_path, files, named):
    folder = with_pooling_files(bare, tmp_path / "model", **files)
    with pytest.raises(InputError, match=named):
        Predictor.open(folder, "embed", {})
    unasked = Predictor.open(folder, None, {})
    with pytest.raises(InputError, match=named):
        unasked.task  # noqa: B018
    with pytest.raises(InputError, match=named):
        unasked.embedding()


def test_pooling_files_leave_a_starting_models_identity_alone(torch_folder, tmp_path):
    plain, pooled = map(
        open_model, (torch_folder, with_pooling_files(torch_folder, tmp_path / "a"))
    )
    assert (plain.head, plain.checksum) == (pooled.head, pooled.checksum)
    assert Predictor.open(tmp_path / "a", None, {}).task.name == "embed"
    assert Predictor.open(tmp_path / "a", "mlm", {}).task.name == "mlm"


def test_an_export_replaces_only_what_a_killed_one_left(bare, tmp_path):
    start, out = with_pooling_files(bare, tmp_path / "start"), tmp_path / "out"
    shutil.copytree(start / "1_Pooling", out / "1_Pooling")
    with pytest.raises(InputError, match="not an empty folder"):
        roberta_jax.export(start, out)
    (out / ".roberta_jax-unfinished").write_text("1_Pooling/config.json")
    (out / "1_Pooling" / "notes.txt").write_text("Mine.")
    with pytest.raises(InputError, match="not an empty folder"):
        roberta_jax.export(start, out)
    (out / "1_Pooling" / "notes.txt").unlink()
    roberta_jax.export(start, out)
    assert json.loads((out / "sentence_bert_config.json").read_text())["max_seq_length"] == 512
