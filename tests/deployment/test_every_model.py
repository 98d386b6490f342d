"""Each family and head answers in ONNX Runtime as it does in JAX, and so does its card."""

import ast
import dataclasses
import random

import jax
import numpy as np
import pytest

import roberta_jax
from roberta_jax.batching.encoded import Encoded
from tests import support
from tests.checkpoints.test_drawn_sentence_models import (
    draw_embedder,
    draw_reranker,
    draw_start,
    our_numbers,
    our_scores,
    their_numbers,
    their_scores,
)
from tests.deployment.cards import printed_by_snippet

SENTENCE = "ForSequenceClassification"
TAGS = dict(enumerate(["O", "B-who", "I-who"]))
# The class and settings in Transformers, and the task.
HEADS = {
    "classes": (SENTENCE, {"num_labels": 3}, None),
    "tags": ("ForTokenClassification", {"id2label": TAGS}, None),
    "spans": ("ForQuestionAnswering", {}, None),
    "choices": ("ForMultipleChoice", {}, None),
    "masks": ("ForMaskedLM", {}, None),
    "numbers": (SENTENCE, {"num_labels": 2, "problem_type": "regression"}, None),
    "reranking": (SENTENCE, {"num_labels": 1}, "rerank"),
    "vectors": ("Model", {}, "embed"),
    "label_sets": (SENTENCE, {"num_labels": 4, "problem_type": "multi_label_classification"}, None),
}
FAMILIES = ("Bert", "ModernBert", "DistilBert", "Roberta", "MPNet", "Electra", "DebertaV2")
IN_CI = set(zip(FAMILIES, HEADS, strict=False))
# The last takes several windows, or is cut.
TEXTS = [*(support.stories(1, seed) for seed in range(5)), *support.WHO, support.stories(40)]
TEXT, CONTEXT = "Your text here.", "The baker came at dawn."


def inputs_for(head, mask):
    def one(text):
        question = {"question": "Who came?", "context": text}
        return {
            "spans": question,
            "choices": question | {"options": ["The baker", "Nobody", "A sailor"]},
            "masks": f"A {mask} and {text}",
            "classes": (text, "A second text."),
            "reranking": ("Who came?", text),
        }.get(head, text)

    return [*map(one, TEXTS)]


def assert_alike(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        if isinstance(theirs, float):
            assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-4)
        else:
            assert ours == theirs


def check_card(head, printed, model, mask):
    def answer(given):
        return model.predict([given])[0]

    question = {"question": "Who came?", "context": CONTEXT}
    if head == "tags":
        words, tags = zip(*map(str.split, printed.splitlines()), strict=True)
        assert "".join(words) == "AdaLovelacelivedinLondon."
        entities = answer("Ada Lovelace lived in London.")["entities"]
        tagged = [word for word, tag in zip(words, tags, strict=True) if tag != "O"]
        assert "".join(tagged) == "".join(x["text"] for x in entities).replace(" ", "")
    elif head == "spans":
        assert printed == (answer(question)["answer"] or "No answer.")
    elif head == "masks":
        assert printed == answer(f"This is a {mask}.")["masks"][0][0]["token"].strip()
    elif head == "label_sets":
        assert set(ast.literal_eval(printed)) == set(answer(TEXT)["labels"])
    else:
        expected = {
            "classes": lambda: answer(TEXT)["probabilities"],
            "numbers": lambda: [*answer(TEXT)["values"].values()],
            "choices": lambda: answer(question | {"options": ["The baker", "Nobody"]})[
                "probabilities"
            ],
            "reranking": lambda: answer(("Who came?", CONTEXT))["value"],
            "vectors": lambda: model.embed([TEXT])[0].tolist(),
        }
        assert_alike(ast.literal_eval(printed), expected[head]())


def check_int8_ignores_the_batch(folder, predictor):
    import onnx

    from roberta_jax.deployment.graph_files import save_and_open
    from roberta_jax.deployment.quantizing import products, quantized

    graph, path = onnx.load(folder / "onnx/model.onnx"), folder / "onnx/trial.onnx"
    results = [node.output[0] for node in products(graph)]
    assert len(results) >= 4 * predictor.model.architecture.layers
    run = save_and_open(quantized(graph, results), path)
    runner = dataclasses.replace(predictor, given_graph=run).runner.run_sequences
    assert path.stat().st_size < (folder / "onnx/model.onnx").stat().st_size
    rng, tokenizer = np.random.default_rng(0), predictor.model.tokenizer
    ids = [tokenizer.frame(rng.integers(10, 50, 9 + x % 3).tolist()) for x in range(12)]
    is_pooled = predictor.model.gives_vectors
    sequences = [
        Encoded(x, by_token={"is_pooled": [True] * len(x)} if is_pooled else {}) for x in ids
    ]
    together, exact = runner({}, sequences), predictor.runner.run_sequences({}, sequences)
    alone = [runner({}, [sequence])[0] for sequence in sequences]
    for one, other, near in zip(*map(jax.tree.leaves, (together, alone, exact)), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)
        assert 0 < np.abs(one - near).max() < 0.05


@pytest.mark.parametrize(
    ("family", "head"),
    [
        pytest.param(x, y, marks=pytest.mark.slow if (x, y) in IN_CI else pytest.mark.acceptance)
        for x in FAMILIES
        for y in HEADS
    ],
)
def test_onnx_answers_as_jax_does(family, head, family_tokenizers, tmp_path):
    (kind, settings, task), tokenizer = HEADS[head], family_tokenizers[family]
    if (family, head) == ("DebertaV2", "masks"):
        settings = {"legacy": True}
    source = support.save_torch_model(tmp_path / "source", tokenizer, kind, family, **settings)
    result = roberta_jax.export(source, out := tmp_path / "export", task=task, onnx=True)
    assert result["onnx_difference"] < 1e-4
    assert str(support.ROOT).encode() not in (out / "onnx/model.onnx").read_bytes()
    exported, original = roberta_jax.load(out), roberta_jax.load(source, task=task)
    inputs = inputs_for(head, tokenizer.mask_token)
    assert_alike(exported.predict(inputs), original.predict(inputs))
    assert "runtime" not in vars(exported._predictor), "JAX has answered."
    check_card(head, printed_by_snippet(out), exported, tokenizer.mask_token)
    if head == "spans":
        assert printed_by_snippet(out, edit=(CONTEXT, "")) == "No answer."
    if head != "masks":
        check_int8_ignores_the_batch(out, exported._predictor)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(x, marks=pytest.mark.slow if x == 9 else pytest.mark.acceptance)
        for x in range(16)
    ],
)
def test_a_drawn_embedder_gives_sentence_transformers_vectors(seed, family_tokenizers, tmp_path):
    rng, folder, out = random.Random(seed), tmp_path / "model", tmp_path / "export"
    start = draw_start(rng, family_tokenizers, tmp_path / "start", "Model")
    draw_embedder(rng, start).save(str(folder), create_model_card=False)
    roberta_jax.export(folder, out, onnx=True)
    for ours, theirs in zip(our_numbers(out), their_numbers(folder), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-5)
    model = roberta_jax.load(out)
    assert model._predictor.onnx
    check_card("vectors", printed_by_snippet(out), model, "")


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", range(6))
def test_a_drawn_reranker_gives_sentence_transformers_scores(seed, family_tokenizers, tmp_path):
    rng, out = random.Random(seed), tmp_path / "export"
    start = draw_start(rng, family_tokenizers, tmp_path / "start", SENTENCE, num_labels=1)
    folder = draw_reranker(rng, start, tmp_path / "model")
    roberta_jax.export(folder, out, onnx=True, task="rerank")
    np.testing.assert_allclose(our_scores(out), their_scores(folder), atol=1e-5)
    check_card("reranking", printed_by_snippet(out), roberta_jax.load(out), "")
