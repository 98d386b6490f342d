"""Real models lose little in int8, and their ONNX files give our answers in other libraries.

This downloads models, and installs packages from PyPI and npm.
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import roberta_jax
from tests.deployment.cards import snippet_of

pytestmark = pytest.mark.acceptance
TEXTS = ["A dull film.", "The café's owner, Ada Lovelace, adored it!", "so-so " * 20]
FASTEMBED = """
import json, sys
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

folder, file, texts = sys.argv[1:]
TextEmbedding.add_custom_model(
    "own/model", PoolingType.MEAN, True, ModelSource(hf="own/model"), dim=384, model_file=file
)
model = TextEmbedding("own/model", specific_model_path=folder)
print(json.dumps([x.tolist() for x in model.embed(json.loads(texts))]))
"""
TRANSFORMERS_JS = """
import { env, pipeline } from "@huggingface/transformers";

env.allowRemoteModels = false;
const [task, folder, dtype, texts] = process.argv.slice(2);
const model = await pipeline(task, folder, { dtype });
const answers = await model(JSON.parse(texts), { pooling: "mean", normalize: true });
console.log(JSON.stringify(answers.tolist?.() ?? answers));
"""


def output_of(*words, folder=None):
    clean = {key: x for key, x in os.environ.items() if not key.startswith("PYTHON")}
    done = subprocess.run([*map(str, words)], cwd=folder, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def new_python(folder, *packages):
    output_of(sys.executable, "-m", "venv", folder)
    output_of(folder / "bin/pip", "install", *packages)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def embedder(data, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("embedder"), "sentence-transformers/all-MiniLM-L6-v2"
    roberta_jax.export(name, folder, int8=True, data=data / "glue/STS-B/dev.tsv")
    return folder


@pytest.fixture(scope="module")
def classifier(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    roberta_jax.export(name, folder, int8=True, data=reviews(data, "train")[:1000])
    return folder


def reviews(data, split):
    lines = (data / f"aeda/sst2/{split}.txt").read_text().splitlines()
    return [{"text": x[2:], "label": ["NEGATIVE", "POSITIVE"][int(x[0])]} for x in lines]


def test_int8_holds_on_rows_that_did_not_choose_it(embedder, classifier, data):
    for folder, rows, metric in [
        (embedder, data / "glue/STS-B/train.tsv", "spearman"),
        (classifier, reviews(data, "test"), "accuracy"),
    ]:
        exact, rounded = (roberta_jax.evaluate(folder, rows, int8=x)[metric] for x in (False, True))
        assert rounded >= exact - 0.005 > 0.75


def test_int8_gives_a_text_the_same_vector_alone_and_in_a_batch(embedder, data):
    model, texts = roberta_jax.load(embedder, int8=True), [x["text"] for x in reviews(data, "test")]
    alone = np.concatenate([model.embed([text]) for text in texts])
    np.testing.assert_allclose(model.embed(texts), alone, atol=1e-6)


def test_the_cards_snippet_needs_only_what_the_card_names(embedder, classifier, tmp_path):
    packages = re.search("`pip install (.*?)`", (embedder / "README.md").read_text())[1]
    python = new_python(tmp_path, *shlex.split(packages))
    assert not re.search("jax|torch", output_of(python, "-m", "pip", "list"))
    vector, chances = (
        ast.literal_eval(output_of(python, "-c", snippet_of(x), folder=x))
        for x in (embedder, classifier)
    )
    text = ["Your text here."]
    np.testing.assert_allclose(vector, roberta_jax.load(embedder).embed(text)[0], atol=1e-5)
    expected = roberta_jax.load(classifier).predict(text)[0]["probabilities"]
    assert chances == pytest.approx(expected, abs=1e-5)


def test_fastembed(embedder, tmp_path):
    python = new_python(tmp_path, "fastembed")
    for file, int8, tolerance in [("model", False, 1e-5), ("model_quantized", True, 0.01)]:
        words = embedder, f"onnx/{file}.onnx", json.dumps(TEXTS)
        found = json.loads(output_of(python, "-c", FASTEMBED, *words))
        expected = roberta_jax.load(embedder, int8=int8).embed(TEXTS)
        print(file, np.abs(found - expected).max())
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.skipif(not shutil.which("npm"), reason="Needs Node.")
def test_transformers_js(embedder, classifier, tmp_path):
    (tmp_path / "package.json").write_text("{}")
    # The install script would only download libraries for a GPU.
    output_of("npm", "install", "--ignore-scripts", "@huggingface/transformers", folder=tmp_path)
    (tmp_path / "run.mjs").write_text(TRANSFORMERS_JS)

    def answers(task, folder, dtype):
        words = task, folder, dtype, json.dumps(TEXTS)
        return json.loads(output_of("node", "run.mjs", *words, folder=tmp_path))

    for dtype, int8, tolerance in [("fp32", False, 1e-5), ("q8", True, 0.01)]:
        expected = roberta_jax.load(embedder, int8=int8).embed(TEXTS)
        found = answers("feature-extraction", embedder, dtype)
        print(dtype, np.abs(found - expected).max())
        np.testing.assert_allclose(found, expected, atol=tolerance)
        ours = roberta_jax.load(classifier, int8=int8).predict(TEXTS)
        for own, theirs in zip(
            ours, answers("text-classification", classifier, dtype), strict=True
        ):
            assert theirs["label"] == own["label"]
            assert theirs["score"] == pytest.approx(
                max(own["probabilities"].values()), abs=tolerance
            )


def test_a_beir_folder_is_scored_as_evaluate_scores_it(data, tmp_path):
    name, folder = "sentence-transformers/all-MiniLM-L6-v2", data / "cranfield"
    found = roberta_jax.export(name, tmp_path, int8=True, data=folder)["int8"]
    assert found["int8"] == roberta_jax.evaluate(tmp_path, folder, int8=True)["ndcg_at_10"] > 0.35
