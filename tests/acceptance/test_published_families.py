"""Each family, and added words, on hub models. `-s` shows the measured figures."""

import pydoc_data.topics

import numpy as np
import pytest
import torch
import transformers

import roberta_jax
from tests import support

pytestmark = pytest.mark.acceptance

MODERNBERT = "answerdotai/ModernBERT-base"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ANSWERS = "distilbert/distilbert-base-cased-distilled-squad"
MODELS = (
    "google-bert/bert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-distilroberta-v1",
    MODERNBERT,
    "distilbert/distilbert-base-uncased",
    SENTIMENT,
    ANSWERS,
    "sentence-transformers/all-mpnet-base-v2",
)


def relative_error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("name", MODELS)
def test_hidden_states_packed_and_unpacked(name, caplog):
    """On a few texts ModernBERT magnifies rounding so much that PyTorch disagrees with itself."""
    ours, tokenizer = roberta_jax.load(name), transformers.AutoTokenizer.from_pretrained(name)
    fused, plain = (
        transformers.AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation=x)
        for x in (None, "eager")
    )
    assert "unknown here" not in caplog.text

    @torch.no_grad()
    def errors(found, *texts):
        """Ours, and that of PyTorch's other attention."""
        inputs = tokenizer(*texts, return_tensors="pt")
        expected, other = (x(**inputs).last_hidden_state[0].numpy() for x in (fused, plain))
        return relative_error(found, expected), relative_error(other, expected)

    texts = [*support.mixed_scripts(20), *support.stories(4).split("\n\n")]
    assert [*map(ours.tokenize, texts)] == tokenizer(texts)["input_ids"]
    ids = np.array([ours.tokenize(*texts[-2:])])
    encoder = ours._encoder.bind(ours._module_parameters["encoder"])
    cases = {
        "packed": [*map(errors, ours.hidden_states(texts), texts)],
        "unpacked": [errors(ours.hidden_states(x)[0], x) for x in texts],
        "a pair": [errors(encoder(ids, np.ones_like(ids))[0], *texts[-2:])],
    }
    if name == MODERNBERT:
        for case, text in (
            ("made-up", support.stories(80)),
            ("prose", pydoc_data.topics.topics["types"]),
        ):
            long = tokenizer.decode(ours.tokenize(text)[1:2047])
            assert len(ours.tokenize(long)) == 2048
            cases[f"2,048 tokens, {case}"] = [errors(ours.hidden_states(long)[0], long)]
    for case, found in cases.items():
        print("{}, {}: {:.1e}; PyTorch's own: {:.1e}".format(name, case, *max(found)))
        assert max(found)[0] < (1e-3 if name == MODERNBERT else 1e-4)
    assert np.median(cases["packed"] + cases["unpacked"], axis=0)[0] < 1e-5


@pytest.mark.parametrize("name", [MODELS[0], MODERNBERT, MODELS[4]])
def test_a_mask_is_filled_as_in_transformers(name):
    text = "The capital of France is [MASK]."
    (ours,), theirs = (
        roberta_jax.predict(name, [text]),
        transformers.pipeline("fill-mask", name)(text),
    )
    assert [x["id"] for x in ours["masks"][0]] == [x["token"] for x in theirs]
    assert "distilbert" in name or ours["filled"].lower() == "the capital of france is paris."


def test_distilberts_heads_answer_as_in_transformers():
    texts = ["A wonderful film.", "Dull, and far too long.", *support.stories(2).split("\n\n")]
    theirs = transformers.pipeline("text-classification", SENTIMENT)(texts)
    for found, expected in zip(roberta_jax.predict(SENTIMENT, texts), theirs, strict=True):
        chance = found["probabilities"][expected["label"]]
        assert chance == pytest.approx(expected["score"], abs=1e-5)
    (found,) = roberta_jax.predict(ANSWERS, [("Who came?", "At dawn the baker came.")])
    assert found["answer"] == "the baker"


def test_fifty_added_words_change_no_other_text(text_file, tmp_path):
    name, run, out = "distilbert/distilroberta-base", tmp_path / "run", tmp_path / "export"
    stems = "cardio neuro hepato nephro gastro dermato osteo angio myelo pneumo".split()
    words = [x + end for x in stems for end in ("toxicity", "plasty", "genesis", "pathic", "scopy")]
    (tmp_path / "words.txt").write_text("\n".join(words))
    still = {"train.steps": 1, "train.batch_size": 2, "optimizer.learning_rate": 0}
    still |= {"data.max_length": 64, "tokenizer.add": tmp_path / "words.txt"}
    roberta_jax.pretrain("pretrain:continue", text_file, run, init=name, overrides=still)
    roberta_jax.export(run, out)
    same_rows = {"data.max_length": 512}
    old, new = roberta_jax.load(name), roberta_jax.load(out, overrides=same_rows)
    texts = [*support.mixed_scripts(1000), "The cardiologist's neurotoxicityx"]
    assert [*map(old.tokenize, texts)] == [*map(new.tokenize, texts)]
    np.testing.assert_equal(old.hidden_states(texts[-50:]), new.hidden_states(texts[-50:]))
    _, tokenizer = support.load_torch(out, "ForMaskedLM")
    for word in words:
        assert len(old.tokenize(word)) > 3
        assert [len(tokenizer(x)["input_ids"]) for x in (word, f"The {word}.")] == [3, 5]
