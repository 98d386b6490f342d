"""A checkpoint means here what it means in Transformers, or it is refused by name."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import roberta_jax
from roberta_jax import InputError
from roberta_jax.checkpoints.locate import open_model
from tests import parity, support
from tests.checkpoints import family_exports
from tests.tasks import pairs, samples

PAIRS = [{"text": "The baker.", "text_pair": "A ladder, twice."}, {"text": "A", "text_pair": "b"}]
# The others are slow tests.
QUICK = {("Bert", "classes"), ("ModernBert", "spans")}


def edit(folder, config=None, tensors=None):
    if config:
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))
    if tensors:
        path = folder / "model.safetensors"
        safetensors.numpy.save_file(tensors(safetensors.numpy.load_file(path)), path)
    return folder


def their_logits(folder, row):
    model, tokenizer = support.load_torch(folder, "ForSequenceClassification")
    return model(**tokenizer(row["text"], row["text_pair"], return_tensors="pt")).logits[0].detach()


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        pytest.param(family, kind, marks=[] if (family, kind) in QUICK else pytest.mark.slow)
        for family in ("Roberta", "Bert", "ModernBert")
        for kind in family_exports.KINDS
    ]
    + [
        pytest.param(family, kind, marks=pytest.mark.acceptance)
        for family in support.BERTS_RELATIVES
        for kind in family_exports.KINDS
    ],
)
def test_a_trained_head_predicts_alike_in_transformers(
    torch_folders, text_file, tmp_path, family, kind
):
    family_exports.train_and_export(torch_folders[family], kind, tmp_path, text_file)
    family_exports.check_in_transformers(tmp_path)
    model_type = json.loads((tmp_path / "export/config.json").read_text())["model_type"]
    assert model_type.replace("-", "") == family.lower()


@pytest.mark.acceptance
@pytest.mark.parametrize("family", support.BERTS_RELATIVES)
def test_a_relatives_tagger_and_embedder_are_exported_whole(torch_folders, tmp_path, family):
    rows = [{"tokens": ["The", who, "came"], "tags": ["O", "B-WHO", "O"]} for who in support.WHO]
    settings, text = {"train.steps": 2, "train.batch_size": 4}, "The baker came"
    for preset, data, kind in (
        ("tag", rows, "ForTokenClassification"),
        ("embed", pairs.rows(20), ""),
    ):
        run, out = tmp_path / preset, tmp_path / f"{preset}-export"
        roberta_jax.finetune(preset, data, torch_folders[family], run, overrides=settings)
        roberta_jax.export(run, out)
        model, tokenizer = support.load_torch(out, kind)
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        hidden = model(ids, output_hidden_states=True).hidden_states[-1][0].detach()
        np.testing.assert_allclose(roberta_jax.load(run).hidden_states(text)[0], hidden, atol=1e-4)


def test_a_regression_with_three_outputs_gives_three_values(tokenizer, tmp_path):
    names = dict(enumerate(["calm", "glad", "sure"]))
    folder, kind = tmp_path / "model", "ForSequenceClassification"
    support.save_torch_model(folder, tokenizer, kind, problem_type="regression", id2label=names)
    roberta_jax.export(folder, tmp_path / "export")
    for model in (folder, tmp_path / "export", [folder, folder]):
        for row, found in zip(PAIRS, roberta_jax.predict(model, PAIRS), strict=True):
            expected = dict(zip(names.values(), their_logits(folder, row).tolist(), strict=True))
            assert found == {"values": pytest.approx(expected, abs=1e-5)}
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("numbers", 5))
    with pytest.raises(InputError, match="gives 3 values"):
        roberta_jax.evaluate(folder, data)


def test_a_padding_id_that_text_would_have_is_refused(tokenizer, tmp_path):
    support.save_torch_model(tmp_path, tokenizer, pad_token_id=tokenizer.bos)
    with pytest.raises(InputError, match="pad_token_id=0"):
        roberta_jax.load(tmp_path)


def without_head(tensors):
    return {name: x for name, x in tensors.items() if "lm_head" not in name}


def with_own_decoder(tensors):
    words = tensors["roberta.embeddings.word_embeddings.weight"]
    return tensors | {"lm_head.decoder.weight": words + 1}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tensors": without_head}, "lacks the tensor lm_head"),
        ({"tensors": with_own_decoder}, "lm_head.decoder.weight is not tied"),
        ({"config": {"tie_word_embeddings": False}}, "tie_word_embeddings=False"),
        ({"config": {"architectures": ["RobertaForOther"]}, "tensors": without_head}, "ForOther"),
    ],
)
def test_a_missing_or_foreign_head_matters_only_where_it_is_used(
    torch_folder, tmp_path, changes, reason
):
    folder = edit(shutil.copytree(torch_folder, tmp_path / "model"), **changes)
    ours, whole = open_model(folder), open_model(torch_folder)
    np.testing.assert_equal(ours.parameters, {"encoder": whole.parameters["encoder"]})
    with pytest.raises(InputError, match=f"no head.*{reason}"):
        roberta_jax.predict(folder, ["The <mask>."])


def test_old_names_of_norms_and_a_kept_copy_of_the_embeddings_are_read(torch_folder, tmp_path):
    def respelt(tensors):
        tensors["lm_head.decoder.weight"] = tensors.pop("roberta.embeddings.word_embeddings.weight")
        return {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for name, x in tensors.items()
        }

    folder = edit(shutil.copytree(torch_folder, tmp_path / "model"), tensors=respelt)
    assert (support.weights(folder) == support.weights(torch_folder)).all()


def test_an_unknown_setting_is_named(torch_folders, tmp_path, caplog):
    for folder in torch_folders.values():
        open_model(folder)
    assert "unknown" not in caplog.text
    open_model(edit(shutil.copytree(torch_folders["Bert"], tmp_path / "model"), {"use_alibi": 1}))
    assert "unknown here, and unused: use_alibi" in caplog.text


@pytest.mark.parametrize(
    ("family", "kind", "part"),
    [("Bert", "ForPreTraining", "bert.pooler.dense"), ("ModernBert", "ForMaskedLM", "head.dense")],
)
@pytest.mark.slow
def test_a_classifier_starts_from_the_pretrained_pooler(
    family_tokenizers, tmp_path, family, kind, part
):
    start = support.save_torch_model(tmp_path / "start", family_tokenizers[family], kind, family)
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("classes", 30))
    still = {"train.steps": 1, "optimizer.learning_rate": 0, "model.fit_head": False}
    roberta_jax.finetune("classify", data, start, tmp_path / "run", overrides=still)
    roberta_jax.export(tmp_path / "run", tmp_path / "export")
    before, after = (
        safetensors.numpy.load_file(x / "model.safetensors") for x in (start, tmp_path / "export")
    )
    np.testing.assert_array_equal(after[f"{part}.weight"], before[f"{part}.weight"])
    assert open_model(start).head.kind == "mlm"


@pytest.mark.parametrize("family", ["Bert", "ModernBert"])
def test_a_bare_encoder_opens(family_tokenizers, tmp_path, family):
    support.save_torch_model(tmp_path, family_tokenizers[family], "Model", family)
    parity.check_hidden_states(tmp_path, ["The baker."])


@pytest.mark.slow
def test_modernbert_reads_a_long_document_whole_by_default(torch_folders, tmp_path, caplog):
    filler = " ".join(support.stories(25).split())
    rows = [{"text": f"{filler} {number} {x}", "label": x} for x in "ab" for number in range(2)]
    data, run = support.write_json_lines(tmp_path / "a.jsonl", rows), tmp_path / "run"
    short = {"train.steps": 1, "train.batch_size": 2}
    found = roberta_jax.finetune(
        "classify", data, torch_folders["ModernBert"], run, overrides=short
    )
    config = open_model(run).config
    assert found["eval_truncated"] == 0 and "0 of 2 training examples are truncated" in caplog.text
    assert [config[key] for key in ("data.max_length", "model.remat", "model.dropout")] == [
        8192,
        1,
        0,
    ]
    roberta_jax.finetune("classify", data, torch_folders["ModernBert"], run, overrides=short)
    assert "The run is finished" in caplog.text


@pytest.mark.slow
def test_a_new_model_with_wordpiece_is_a_bert_that_learns_its_segments(text_file, tmp_path):
    settings = {"tokenizer.kind": "wordpiece", "tokenizer.vocab_size": 200, "train.steps": 3}
    settings |= support.SHALLOW | {"data.format": "segment-pair"}
    roberta_jax.pretrain("pretrain:tiny", text_file, tmp_path / "run", overrides=settings)
    roberta_jax.export(tmp_path / "run", tmp_path / "export")
    model, _ = support.load_torch(tmp_path / "export", "ForMaskedLM")
    assert model.bert.embeddings.token_type_embeddings.weight[1].abs().max() > 0


def test_a_causal_model_is_refused(torch_folder, tmp_path):
    with pytest.raises(InputError, match="is_causal=True"):
        open_model(edit(shutil.copytree(torch_folder, tmp_path / "model"), {"is_causal": True}))


def test_a_second_segment_changes_no_fingerprint_that_a_run_has_stored(tokenizer, tmp_path):
    support.save_torch_model(tmp_path, tokenizer, type_vocab_size=2)
    one = open_model(tmp_path)
    embeddings = one.parameters["encoder"]["embeddings"]
    embeddings = embeddings | {"segments": np.tile(embeddings["segments"], (2, 1))}
    parameters = one.parameters | {
        "encoder": one.parameters["encoder"] | {"embeddings": embeddings}
    }
    two = dataclasses.replace(one, read=lambda _: parameters)
    assert two.fingerprint == one.fingerprint and two.checksum != one.checksum


@pytest.mark.slow
def test_each_family_of_an_ensemble_reads_at_its_own_length(tokenizer, tmp_path):
    kind, text = "ForSequenceClassification", " ".join(support.stories(12).split())
    models = [
        support.save_torch_model(tmp_path / family, tokenizer, kind, family)
        for family in ("ModernBert", "Roberta")
    ]
    assert len(tokenizer.encode([text])[0]) > 512

    def chance(models):
        (found,) = roberta_jax.predict(models, [text])
        return found["probabilities"]["LABEL_0"]

    expected = np.mean([*map(chance, models)])
    assert [chance(models), chance(models[::-1])] == pytest.approx([expected] * 2, abs=1e-6)
