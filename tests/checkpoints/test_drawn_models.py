"""A model that Transformers wrote, with any settings, gives the same logits here or is refused."""

import random
import re

import jax
import numpy as np
import pytest
import torch
import transformers

import roberta_jax
from roberta_jax import InputError
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.model.compute import Compute
from tests.text import drawn_tokenizers

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
# For each setting, the values that are followed, and those that may be refused.
OF_BERT = {
    "num_hidden_layers": ([1, 2], []),
    "layer_norm_eps": ([1e-12, 1e-2], []),
    "max_position_embeddings": ([300, 514], []),
    "type_vocab_size": ([2, 3], []),
    "hidden_act": (["gelu"], ["relu", "gelu_new"]),
    "is_decoder": ([False], [True]),
}
OF_MODERNBERT = {
    "num_hidden_layers": ([2, 3], []),
    "norm_eps": ([1e-5, 1e-2], []),
    "local_attention": ([4, 7, 128], []),
    "global_attn_every_n_layers": ([1, 2, 3], []),
    "global_rope_theta": ([160_000.0, 10.0], []),
    "local_rope_theta": ([10_000.0, 3.0], []),
    "classifier_pooling": (["cls", "mean"], []),
    "hidden_activation": (["gelu", "silu", "gelu_pytorch_tanh"], ["mish"]),
    "classifier_activation": (["gelu", "silu", "relu"], ["mish"]),
    **dict.fromkeys(
        ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), ([False], [True])
    ),
    "rope_scaling": ([None], [{"rope_type": "linear", "factor": 2.0}]),
}
OF_FAMILY = {
    "modernbert": OF_MODERNBERT,
    "distilbert": {
        "n_layers": ([1, 2], []),
        "hidden_dim": ([24], []),
        "sinusoidal_pos_embds": ([False, True], []),
        "activation": (["gelu"], ["relu"]),
    },
    "mpnet": {
        **{key: OF_BERT[key] for key in ("num_hidden_layers", "layer_norm_eps", "hidden_act")},
        "relative_attention_num_buckets": ([32], [64]),
    },
    "electra": {
        **OF_BERT,
        "embedding_size": ([8, 16], []),
        "summary_type": (["first"], ["mean"]),
        "summary_activation": (["gelu"], ["tanh"]),
    },
    "deberta-v2": {
        **{key: OF_BERT[key] for key in ("num_hidden_layers", "layer_norm_eps", "hidden_act")},
        "max_position_embeddings": ([20, 512], []),
        "position_buckets": ([-1, 8, 16], []),
        "max_relative_positions": ([-1, 12], []),
        "relative_attention": ([True], [False]),
        "share_att_key": ([True], [False]),
        "position_biased_input": ([False], [True]),
        "norm_rel_ebd": (["layer_norm"], ["none"]),
        "pos_att_type": (["p2c|c2p", ["c2p", "p2c"]], ["c2p"]),
        "type_vocab_size": ([0], [2]),
        "conv_kernel_size": ([0], [3]),
        "pooler_hidden_act": (["gelu"], ["tanh"]),
    },
}
HEADS = {
    "ForMaskedLM": {},
    "ForSequenceClassification": {"num_labels": 3},
    "ForQuestionAnswering": {},
    "ForMultipleChoice": {},
}
# How many are quick, and how many in all. Without a type, that is drawn too.
SEEDS = {None: (10, 120), **dict.fromkeys(drawn_tokenizers.LATER_TYPES, (2, 20))}


def draw_model(rng, folder, model_type):
    """Returns its head's class, and a pattern for the settings by which it may be refused."""
    drawn = drawn_tokenizers.draw_tokenizer(rng, folder, model_type)
    tokenizer, kind = transformers.AutoTokenizer.from_pretrained(folder), rng.choice([*HEADS])
    choices = OF_FAMILY.get(drawn.model_type, OF_BERT)
    settings = {key: rng.choice(followed) for key, (followed, _) in choices.items()}
    settings |= {f"{role}_token_id": tokenizer.pad_token_id for role in ("pad", "bos", "eos")}
    if "max_position_embeddings" in settings:  # RoBERTa's positions begin after the padding id.
        settings["max_position_embeddings"] += tokenizer.pad_token_id
    refusals = [drawn.refusal] if drawn.refusal else []
    if model_type == "mpnet" and tokenizer.pad_token_id != 1:
        refusals.append("pad_token_id")
    if rng.random() < 0.25:
        odd = [(key, x) for key, (_, values) in choices.items() for x in values]
        key, settings[key] = rng.choice([*odd, ("pad_token_id", tokenizer.cls_token_id)])
        refusals.append(key.replace("rope_scaling", "rope_"))
    size = max(tokenizer.get_vocab().values()) + 1 + rng.choice([0, 5])
    config = transformers.AutoConfig.for_model(
        drawn.model_type, vocab_size=size, **SIZES, **HEADS[kind], **settings
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{kind}").from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return kind, "|".join(refusals)


def their_answer(folder, kind, pair):
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(folder).eval()
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*pair, return_tensors="pt")
    ids = inputs["input_ids"][0].tolist()
    if model.config.model_type in ("modernbert", "distilbert", "mpnet"):
        inputs.pop("token_type_ids", None)
    if kind == "ForMultipleChoice":
        inputs = {name: x[None] for name, x in inputs.items()}
    with torch.no_grad():
        output = model(**inputs)
    logits = output.start_logits if kind == "ForQuestionAnswering" else output.logits
    return ids, logits.numpy().ravel()


def our_answer(folder, kind, pair):
    stored = open_model(folder)
    ids = stored.tokenizer.frame(*stored.tokenizer.encode(pair))
    model = stored.required_head.blueprint(stored.architecture, Compute())
    slots = np.arange(len(ids) if kind == "ForMaskedLM" else 1)[None]

    @jax.jit
    def logits(parameters):
        found = model.bind(parameters)(np.array([ids]), np.ones((1, len(ids)), int), slots)
        return found[0][..., 0] if kind == "ForQuestionAnswering" else found

    return ids, np.ravel(logits(stored.parameters))


@pytest.mark.parametrize(
    ("model_type", "seed"),
    [
        pytest.param(model_type, seed, marks=[] if seed < quick else pytest.mark.acceptance)
        for model_type, (quick, seeds) in SEEDS.items()
        for seed in range(seeds)
    ],
)
def test_equal_ids_and_logits_also_after_export_or_a_refusal_by_name(model_type, seed, tmp_path):
    rng, folder, out = random.Random(seed), tmp_path / "model", tmp_path / "export"
    kind, refusals = draw_model(rng, folder, model_type)
    pair = drawn_tokenizers.texts(2, seed)[: 1 if kind == "ForMaskedLM" else 2]
    try:
        roberta_jax.export(folder, out)
    except InputError as error:
        assert refusals and re.search(refusals, str(error))
        return
    expected_ids, expected = their_answer(folder, kind, pair)
    for answer, model in ((our_answer, folder), (our_answer, out), (their_answer, out)):
        ids, logits = answer(model, kind, pair)
        assert ids == expected_ids
        np.testing.assert_allclose(logits, expected, atol=1e-4)
