import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch

import roberta_jax
from roberta_jax import InputError
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import byte_level_bpe
from tests import parity, support

PROMPTS = ["<mask> baker carried a basket.", "The <mask> painted a <mask>.", "A ladder <mask>"]


def assert_pytorch_fills_masks_alike(run, folder):
    roberta_jax.export(run, folder)
    model, tokenizer = support.load_torch(folder, "ForMaskedLM")
    for text, ours in zip(PROMPTS, roberta_jax.predict(run, PROMPTS), strict=True):
        inputs = tokenizer(text, return_tensors="pt")
        logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
        for candidates, theirs in zip(ours["masks"], logits.softmax(-1), strict=True):
            scores, ids = theirs.topk(5)
            assert [candidate["id"] for candidate in candidates] == ids.tolist()
            assert [x["score"] for x in candidates] == pytest.approx(scores.tolist(), rel=1e-4)
    assert (support.weights(folder) == support.weights(run)).all()


@pytest.mark.parametrize("kind", ["byte-bpe", "sentencepiece"])
def test_a_pretrained_export_predicts_the_same_in_pytorch(text_file, tmp_path, kind):
    settings = support.SMALL | {
        "train.steps": 12,
        "tokenizer.kind": kind,
        "tokenizer.vocab_size": 400,
    }
    roberta_jax.pretrain("pretrain:tiny", text_file, tmp_path / "run", overrides=settings)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    before = support.contents(moved)
    assert_pytorch_fills_masks_alike(moved, tmp_path / "export")
    assert support.contents(moved) == before


@pytest.mark.parametrize("pad", [1, 3])
@pytest.mark.slow
def test_full_length_rows_with_any_padding_id(tokenizer, text_file, tmp_path, pad):
    tokenizer.save(as_path(tmp_path))
    model = json.loads((tmp_path / "tokenizer.json").read_text())["model"]
    vocabulary = model["vocab"] | {"<pad>": pad, "<unk>": 4 - pad}
    byte_level_bpe(vocabulary, [x.split(" ") for x in model["merges"]]).save(as_path(tmp_path))
    settings = support.SMALL | {"train.steps": 2, "train.batch_size": 2, "data.max_length": 512}
    run, folder = tmp_path / "run", tmp_path / "export"
    roberta_jax.pretrain("pretrain:tiny", text_file, run, tokenizer=tmp_path, overrides=settings)
    assert_pytorch_fills_masks_alike(run, folder)
    longest = "The" + " a" * 509
    assert len(roberta_jax.load(folder).tokenize(longest)) == 512
    parity.check_hidden_states(folder, [longest])


def test_a_bare_half_precision_encoder_opens(tokenizer, tmp_path):
    support.save_torch_model(tmp_path / "wide", tokenizer, "Model")
    support.load_torch(tmp_path / "wide", "")[0].to(torch.bfloat16).save_pretrained(
        tmp_path / "narrow"
    )
    tokenizer.save(as_path(tmp_path / "narrow"))
    parity.check_hidden_states(tmp_path / "wide", ["The baker."])
    wide, narrow = (support.weights(tmp_path / name) for name in ("wide", "narrow"))
    np.testing.assert_allclose(narrow, wide, rtol=0.01)
    with pytest.raises(InputError, match="no head"):
        roberta_jax.load(tmp_path / "wide").predict("The <mask>.")


def rename_a_tensor(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["other"] = tensors.pop("roberta.encoder.layer.1.output.dense.bias")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def configure(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (rename_a_tensor, "lacks the tensor roberta.encoder.layer.1.output.dense.bias"),
        (configure(vocab_size=300), "has embeddings for 300"),
        (configure(intermediate_size=32), "does not agree with config.json"),
        (configure(model_type="albert"), "'albert' model"),
        (configure(hidden_act="relu"), "hidden_act"),
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "Pickled"),
        (lambda x: (x / "model.safetensors").write_text("cut"), "damaged"),
    ],
)
def test_a_spoiled_model_never_starts_a_run(torch_folder, text_file, tmp_path, spoil, message):
    spoil(shutil.copytree(torch_folder, tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        roberta_jax.pretrain(
            "pretrain:continue", text_file, tmp_path / "run", init=tmp_path / "model"
        )
    assert not (tmp_path / "run").exists()


def test_a_later_format_and_a_missing_step_are_named(trained_run, tmp_path):
    with pytest.raises(InputError, match=r"no checkpoint of step 7; it has \[6, 12\]"):
        roberta_jax.load(f"{trained_run}@7")
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        roberta_jax.load(tmp_path)
