"""Taggers here and in Transformers."""

import pytest
import torch
import transformers

import roberta_jax
from roberta_jax.reading.tags.reader import TaggedTexts
from roberta_jax.text.tokenizers.training import train_tokenizer
from tests import support
from tests.tasks.test_tag import sentences, spans, train
from tests.text.drawn_tokenizers import change

FAMILIES = ["Roberta", "Bert", "ModernBert"]
UNSEEN = [["The", "gardeners", "(", "twice", ")", "repainted", "a", "lantern-basket", "."]]


def theirs(pipeline, text, **options):
    """Without an entity that is only a space, or a space at one's end."""
    found = [x for x in pipeline(text, **options) if text[x["start"] : x["end"]].strip()]
    ends = [len(text[: x["end"]].rstrip()) for x in found]
    edges = [(x["start"], end, x["entity_group"]) for x, end in zip(found, ends, strict=True)]
    return edges, [x["score"] for x in found]


def pytorch_tags(name, sentences):
    """At each word's first token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    model = transformers.AutoModelForTokenClassification.from_pretrained(name).eval()
    for words in sentences:
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.inference_mode():
            best = model(**inputs).logits[0].argmax(-1).tolist()
        tokens = map(inputs.word_to_tokens, range(len(words)))
        yield [model.config.id2label[best[x.start]] if x else "O" for x in tokens]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_runs_entities_in_the_pipeline(text_file, tmp_path, family):
    kind, size = ("wordpiece", 200) if family == "Bert" else ("byte-bpe", 440)
    tokenizer = train_tokenizer(text_file.read_text().splitlines(), kind, size)
    run = train(tmp_path, support.save_torch_model(tmp_path / "init", tokenizer, family=family))
    roberta_jax.export(run, tmp_path / "out")
    support.load_torch(tmp_path / "out", "ForTokenClassification")
    pipeline = transformers.pipeline("token-classification", str(tmp_path / "out"))
    split = [row["tokens"] for row in sentences(30, seed=1)] + UNSEEN
    texts = [" ".join(words).replace(" .", ".") for words in split]
    for strategy in ("simple", "first") if family == "Bert" else ("simple",):
        model = roberta_jax.load(run, overrides={"data.whole_words": strategy == "first"})
        for text, prediction in zip(texts, model.predict(texts), strict=True):
            found, scores = theirs(pipeline, text, aggregation_strategy=strategy)
            assert spans(prediction) == found != [], (text, strategy)
            assert [x["score"] for x in prediction["entities"]] == pytest.approx(scores, abs=0.02)
    # On what it has learnt, a word's tokens agree, and so whole words are the same entities.
    by_word = roberta_jax.load(run).predict(texts[:30])
    by_token = [theirs(pipeline, text, aggregation_strategy="simple")[0] for text in texts[:30]]
    assert [*map(spans, by_word)] == by_token
    assert roberta_jax.load(tmp_path / "out").predict(texts[:30]) == by_word


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_foreign_tagger_without_prefixes(family_tokenizers, tmp_path, family):
    names = {"id2label": dict(enumerate(["O", "PER", "LOC"]))}
    tokenizer = family_tokenizers[family]
    support.save_torch_model(tmp_path, tokenizer, "ForTokenClassification", family, **names)
    if family == "ModernBert":  # Its class of tokenizer ignores the argument.
        tokenizer.with_leading_space().save(tmp_path)
    change(tmp_path / "config.json", transformers_version="4.57.0")
    split = [row["tokens"] for row in sentences(20, seed=2)] + UNSEEN
    predictions = roberta_jax.load(tmp_path).predict([{"tokens": x} for x in split])
    assert [x["tags"] for x in predictions] == [*pytorch_tags(tmp_path, split)]
    for prediction in predictions:
        tags = prediction["tags"]
        runs = [b for a, b in zip(["O", *tags], tags, strict=False) if a != b != "O"]
        assert [x["label"] for x in prediction["entities"]] == runs


@pytest.mark.acceptance
def test_a_published_tagger_gives_pytorchs_tag_for_every_word(data):
    name, reader = "dslim/bert-base-NER", TaggedTexts()
    examples = reader.read(
        str(data / "wnut17" / "emerging.test.annotated"), "test", "utf-8"
    ).examples[:500]
    rows, model = [*map(reader.as_row, examples)], roberta_jax.load(name)
    ours = [tag for prediction in model.predict(rows) for tag in prediction["tags"]]
    expected = [tag for tags in pytorch_tags(name, [x["tokens"] for x in rows]) for tag in tags]
    print(f"{len(ours):,} words, {sum(tag != 'O' for tag in expected):,} in entities")
    assert ours == expected
    pipeline = transformers.pipeline("token-classification", name, aggregation_strategy="first")
    texts = ["Wolfgang Schäuble met O'Brien in Paris.", *(x.text for x in examples[:50])]
    assert [*map(spans, model.predict(texts))] == [theirs(pipeline, text)[0] for text in texts]


def test_given_words_get_no_space_that_someone_elses_tokenizer_would_not_add(tokenizer, tmp_path):
    names, kind = dict(enumerate(["O", "B-WHO", "B-WHAT"])), "ForTokenClassification"
    support.save_torch_model(tmp_path, tokenizer, kind, id2label=names, initializer_range=0.5)
    model, theirs = support.load_torch(tmp_path, kind)
    words = support.stories(1).split()[:40]
    inputs = theirs(words, is_split_into_words=True, return_tensors="pt")
    best = model(**inputs).logits[0].argmax(-1).tolist()
    expected = [names[best[inputs.word_ids().index(at)]] for at in range(len(words))]
    roberta_jax.export(tmp_path, tmp_path / "export")
    for folder in (tmp_path, tmp_path / "export"):
        assert next(roberta_jax.predict(folder, [{"tokens": words}]))["tags"] == expected
