"""Whatever sentence-transformers saves gives the same numbers here, and there after an export."""

import json
import random

import numpy as np
import pytest
import torch

import roberta_jax
from roberta_jax import InputError
from roberta_jax.model.heads.embedding import POOLING_MODES, SIMILARITIES
from tests import support
from tests.text.drawn_tokenizers import change

QUERY = "Who Carried the ladder, and the Basket?"
TEXTS = ["The Baker", "A ladder, twice", "Café in the rain", support.stories(documents=2)]
ACTIVATIONS = [torch.nn.Identity, torch.nn.Tanh, torch.nn.Sigmoid, torch.nn.ReLU]
PROMPTS = {"query": "The sailor asks: ", "document": "A Notebook: ", "other": "twice "}


def seeds(quick, count):
    return [
        pytest.param(x, marks=pytest.mark.slow if x < quick else pytest.mark.acceptance)
        for x in range(count)
    ]


def draw_start(rng, family_tokenizers, folder, kind, **settings):
    family = rng.choice([*family_tokenizers])
    print(family)
    return str(
        support.save_torch_model(folder, family_tokenizers[family], kind, family, **settings)
    )


def draw_prompts(rng):
    prompts = {name: text for name, text in PROMPTS.items() if rng.random() < 0.6}
    return {"prompts": prompts, "default_prompt_name": rng.choice([None, *prompts])}


def draw_embedder(rng, start):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    encoder = modules.Transformer(
        start,
        max_seq_length=rng.choice([24, 64]),
        do_lower_case=rng.random() < 0.3,
        query_length=rng.choice([None, 20]),
        document_length=rng.choice([None, 22]),
    )
    pooling = tuple(rng.sample(POOLING_MODES, rng.randint(1, 2)))
    steps = [encoder, modules.Pooling(32, pooling, include_prompt=rng.random() < 0.6)]
    size = 32 * len(pooling)
    for outputs in rng.sample([7, 12, 20], rng.randint(0, 2)):
        activation = rng.choice([*ACTIVATIONS, torch.nn.GELU, torch.nn.SiLU])()
        steps.append(modules.Dense(size, outputs, rng.random() < 0.7, activation))
        size = outputs
    if rng.random() < 0.5:
        steps.append(modules.Normalize())
    return SentenceTransformer(
        modules=steps,
        device="cpu",
        similarity_fn_name=rng.choice(SIMILARITIES),
        truncate_dim=rng.choice([None, None, 6]),
        **draw_prompts(rng),
    )


def their_numbers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu")
    plain, query = model.encode([QUERY, *TEXTS]), model.encode_query([QUERY])
    documents = model.encode_document(TEXTS)
    has_sides = model.prompts["query"] or model.prompts["document"]
    prompt = {} if has_sides else {"prompt_name": model.default_prompt_name}
    compared = model.encode_query([QUERY], **prompt), model.encode_document(TEXTS, **prompt)
    given = model.encode(TEXTS, prompt="See: ")
    return plain, query, documents, given, model.similarity(*compared)[0]


def in_given_order(ranked):
    scores = [hit["score"] for hit in ranked]
    assert scores == sorted(scores, reverse=True)
    return [hit["score"] for hit in sorted(ranked, key=lambda hit: hit["index"])]


def our_numbers(folder):
    model = roberta_jax.load(folder)
    return (
        model.embed([QUERY, *TEXTS]),
        model.embed([QUERY], prompt="query"),
        model.embed(TEXTS, prompt="document"),
        model.embed(TEXTS, prompt="See: "),
        in_given_order(model.rank(QUERY, TEXTS)),
    )


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_vectors_and_similarities(seed, family_tokenizers, tmp_path):
    rng, folder, out = random.Random(seed), tmp_path / "model", tmp_path / "export"
    start = draw_start(rng, family_tokenizers, tmp_path / "start", "Model")
    draw_embedder(rng, start).save(str(folder), create_model_card=False)
    roberta_jax.export(folder, out)
    expected = their_numbers(folder)
    for found in (our_numbers(folder), our_numbers(out), their_numbers(out)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-5)


def draw_reranker(rng, start, folder):
    """As the newest version saves one, or with the activation where older ones have it."""
    from sentence_transformers import CrossEncoder

    activation, version = rng.choice(ACTIVATIONS), rng.choice(["new", "new", 4, 3, "none"])
    if version == "new":
        options = {"max_length": rng.choice([None, 30]), **draw_prompts(rng)}
        model = CrossEncoder(start, device="cpu", activation_fn=activation(), **options)
        model.save(str(folder), create_model_card=False)
        return folder
    folder, path = folder.with_name("start"), f"{activation.__module__}.{activation.__name__}"
    entries = {
        4: {"sentence_transformers": {"activation_fn": path}},
        3: {"sbert_ce_default_activation_function": path},
    }
    change(folder / "config.json", **entries.get(version, {}))
    change(folder / "tokenizer_config.json", model_max_length=rng.choice([40, 512]))
    return folder


def their_scores(folder):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(folder), device="cpu").predict([(QUERY, text) for text in TEXTS])


def our_scores(folder):
    return in_given_order(roberta_jax.load(folder).rank(QUERY, TEXTS))


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_reranker_scores(seed, family_tokenizers, tmp_path):
    rng, kind = random.Random(seed), "ForSequenceClassification"
    start = draw_start(rng, family_tokenizers, tmp_path / "start", kind, num_labels=1)
    folder, out = draw_reranker(rng, start, tmp_path / "model"), tmp_path / "export"
    roberta_jax.export(folder, out)
    for found in (our_scores(folder), our_scores(out), their_scores(out)):
        np.testing.assert_allclose(found, their_scores(folder), atol=1e-5)


def test_what_a_reranker_cannot_follow_is_refused_by_name(tokenizer, tmp_path):
    folder = support.save_torch_model(
        tmp_path, tokenizer, "ForSequenceClassification", num_labels=1
    )
    change(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Softmax")
    with pytest.raises(InputError, match="activation_fn='torch.nn.Softmax' in config.json"):
        roberta_jax.load(folder)
    listed = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [{"path": x, "type": f"sentence_transformers.models.{y}"} for x, y in listed]
    (folder / "modules.json").write_text(json.dumps(listed))
    change(folder / "config_sentence_transformers.json", model_type="CrossEncoder")
    with pytest.raises(InputError, match="module Pooling in modules.json"):
        roberta_jax.load(folder)
