"""Whatever the settings: Transformers' ids, also once saved, or a refusal that names one."""

import random

import pytest
import transformers

from roberta_jax import InputError
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from roberta_jax.text.tokenizers.saving import SAVED_FILES
from tests.text.drawn_tokenizers import LATER_TYPES, assert_same_ids, change, draw_tokenizer, texts

TEXTS = texts(60), texts(60, seed=7)
QUICK, ALL = 40, 1000


def check(seed, folder, caplog, model_type=None):
    rng, source, saved = random.Random(seed), folder / "source", folder / "saved"
    drawn = draw_tokenizer(rng, source, model_type)
    print(seed, drawn)
    if drawn.refusal:
        with pytest.raises(InputError, match=drawn.refusal):
            read_tokenizer(as_path(source))
        return
    ours, theirs = (
        read_tokenizer(as_path(source)),
        transformers.AutoTokenizer.from_pretrained(source),
    )
    with_segments = model_type != "distilbert"  # Which has no use for them.
    assert_same_ids(ours, theirs, *TEXTS, with_segments)
    assert (ours.vocab_size, ours.pad) == (len(theirs), theirs.pad_token_id)
    prompt = "_ baker _ a_.".replace("_", theirs.mask_token)
    if not theirs.split_special_tokens:
        assert ours.frame(ours.encode_with_masks(prompt)) == theirs(prompt)["input_ids"]
    (spelled,) = ours.encode([" ".join(ours.tokens[at] for at in ours.special_ids)])
    assert set(spelled) & set(ours.special_ids) <= {ours.unk}

    ours.save(as_path(saved))
    assert {path.name for path in saved.iterdir()} <= set(SAVED_FILES)
    again = read_tokenizer(as_path(saved))
    assert_same_ids(again, theirs, *TEXTS, with_segments)
    assert again.encode_with_masks(prompt) == ours.encode_with_masks(prompt)
    change(saved / "config.json", model_type=rng.choice(["roberta", "bert", "modernbert"]))
    assert_same_ids(ours, transformers.AutoTokenizer.from_pretrained(saved), *TEXTS)
    assert read_tokenizer(as_path(saved)).fingerprint == again.fingerprint == ours.fingerprint
    assert "unknown setting" not in caplog.text


@pytest.mark.parametrize("seed", range(QUICK))
def test_drawn_settings(seed, tmp_path, caplog):
    check(seed, tmp_path, caplog)


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(QUICK, ALL, QUICK))
def test_many_more_drawn_settings(first, tmp_path, caplog):
    for seed in range(first, first + QUICK):
        check(seed, tmp_path / str(seed), caplog)


@pytest.mark.parametrize("model_type", LATER_TYPES)
@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.acceptance)]
)
def test_drawn_settings_of_berts_relatives(model_type, seeds, tmp_path, caplog):
    for seed in seeds:
        check(seed, tmp_path / str(seed), caplog, model_type)
