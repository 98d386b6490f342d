"""`tag`: tokens' tags, windows, training, and Transformers' pipeline."""

import dataclasses
import itertools
import json
import random
import shutil

import numpy as np
import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.batching.encoded import Outputs
from roberta_jax.cli.main import main
from roberta_jax.model.heads.tags import Tags
from roberta_jax.reading.tags.schemes import tags_for
from roberta_jax.reading.tags.tagged import Span, Tagged, joined
from roberta_jax.tasks.catalogue import make_task
from roberta_jax.tasks.tag.rewriting import as_written
from roberta_jax.text.augment.aeda import MARKS, aeda
from roberta_jax.text.tokenizers.training import train_tokenizer
from tests import support
from tests.tasks import samples

TAGS = tags_for(["thing", "who"])
SETTINGS = {
    "train.steps": 40,
    "train.keep_every": 20,
    "train.eval_every": 0,
    "train.log_every": 1,
    "optimizer.learning_rate": 1e-2,
    "data.max_length": 48,
}


def make(**keys):
    task = make_task("tag", {"max_length": 512} | keys, ())
    return dataclasses.replace(task, head=Tags(labels=TAGS))


def marked(template):
    """The parts in square brackets are entities."""
    text, entities = "", []
    for number, part in enumerate(template.replace("]", "[").split("[")):
        if number % 2:
            entities.append(Span(len(text), len(text) + len(part), "who"))
        text += part
    return Tagged(text, tuple(entities))


def slices(example):
    return [example.text[start:end] for start, end, _ in example.entities]


def spans(prediction):
    return [(x["start"], x["end"], x["label"]) for x in prediction["entities"]]


def taught(task, example, tokenizer):
    """Each token's id and tag, when the text is learnt in one piece."""
    whole = dataclasses.replace(task, max_length=10_000)
    ((sequence,),) = whole.encode(whole.training_units([example], tokenizer, False), tokenizer)
    return sequence.ids[1:-1], sequence.by_token["tag"][1:-1]


def round_trip(task, example, tokenizer):
    """What a model predicts that has learnt the text, and is wrong near a window's cut edges."""
    ids, tags = taught(task, example, tokenizer)
    (windows,), outputs, first = task.encode([example], tokenizer), [], 0
    for window in windows:
        stop = first + len(window.ids) - 2
        assert window.ids[1:-1] == ids[first:stop] and len(window.ids) <= task.max_length
        own = tags[first:stop].copy()
        own[: 2 * (first > 0)] = own[len(own) - 2 * (stop < len(ids)) :] = 1
        outputs.append(Outputs(by_token=9 * np.eye(len(TAGS))[[0, *own, 0]]))
        first = stop - (task.window_overlap or 0)
    return task.decode(example, windows, outputs)


@pytest.fixture(scope="module")
def every_kind(tokenizers):
    texts = [*support.mixed_scripts(100), "我住在北京大学 서울에서 (Qxz) 。"]
    return {"byte-bpe": tokenizers["byte-bpe"]} | {
        kind: train_tokenizer(texts * 2, kind, size)
        for kind, size in (("wordpiece", 200), ("sentencepiece", 90))
    }


@pytest.mark.parametrize(
    "template",
    [
        "The [baker] met ([Qxz sailor]), the [painter]'s [teacher].",
        "  [baker]\n\n[sailor]\t [old \n teacher]  ",
        "我住在[北京][大学]。",
        "[서울]에서 [한국어]",
        "😀 [cafe\u0301] 😀 [café]!",
        "[baker] <s> </s> [sailor]",
    ],
)
def test_entities_come_back_as_exact_slices(every_kind, template):
    example = marked(template)
    for kind, tokenizer in every_kind.items():
        if kind == "byte-bpe" or "한" not in template:  # The others have merged syllables.
            for own, whole in itertools.product(
                (tokenizer, tokenizer.with_leading_space()), (True, False)
            ):
                prediction = round_trip(make(whole_words=whole), example, own)
                assert spans(prediction) == list(example.entities), kind
                assert [x["text"] for x in prediction["entities"]] == slices(example)


@pytest.mark.parametrize("mark", "\u200e\u200f\u200b\ufeff\u00ad\u2066\x01")
@pytest.mark.parametrize(
    "template", ["the [{}baker] met", "the {}[baker] met", "the [baker]{} met"]
)
def test_an_invisible_mark_moves_no_tag_and_costs_no_score(every_kind, mark, template):
    example, task = marked(template.format(mark)), make()
    for kind, tokenizer in every_kind.items():
        _, tags = taught(task, example, tokenizer)
        assert not tags[: len(tokenizer.encode(["the"])[0])].any(), kind
        prediction = round_trip(task, example, tokenizer)
        assert [x["text"] for x in prediction["entities"]] == ["baker"], kind
        assert task.score([example], [prediction])["f1"] == 1


def test_a_given_word_that_the_tokenizer_drops_gives_its_tag_to_no_other(every_kind):
    example = dataclasses.replace(joined(["the", "\u200e", "met"]), entities=(Span(4, 5, "who"),))
    assert not taught(make(), example, every_kind["wordpiece"])[1].any()


def test_a_joiner_stays_part_of_the_name_that_it_ends(tokenizer):
    example = marked("the [\u0d30\u0d3e\u0d2e\u0d28\u0d4d\u200d] met")
    assert spans(round_trip(make(), example, tokenizer)) == list(example.entities)


def test_an_entity_after_a_long_run_of_spaces_is_found(tokenizer):
    example = marked(f"[baker]{' ' * 700}[sailor]")
    assert spans(round_trip(make(max_length=2000), example, tokenizer)) == list(example.entities)


def test_a_long_text_has_each_word_decided_far_from_an_edge(every_kind):
    example = marked(" ".join(f"The [old {who}] painted twice." for who in support.WHO * 3))
    for tokenizer in every_kind.values():
        task = make(max_length=18, window_overlap=6)
        assert len(task.encode([example], tokenizer)[0]) > 10
        assert spans(round_trip(task, example, tokenizer)) == list(example.entities)


def marking(key):
    return lambda text, field: aeda(text, key)


@pytest.mark.parametrize("augmenting", [False, True])
def test_training_windows_hold_every_entity_and_cut_nothing(tokenizer, augmenting):
    example = marked(" ".join(f"a [old {who}] 北京 twice" for who in support.WHO * 2))
    task = make(max_length=40)
    units = task.training_units([example], tokenizer, augmenting)
    if augmenting:
        units = [task.augmented(unit, marking(row)) for row, unit in enumerate(units)]
    assert not any(x.cut or len(x.ids) > 40 for (x,) in task.encode(units, tokenizer))
    whole = {x.text[a:b] for x in units for a, b, _ in x.entities if a >= 0 and b <= len(x.text)}
    assert whole == set(slices(example))


def test_every_given_word_has_its_leading_space_and_later_tokens_continue_it(tokenizer):
    words, tokenizer = ["baker", "Qxz", ",", "sailor"], make().tokenizer_from(tokenizer)
    example = dataclasses.replace(joined(words), entities=(Span(0, 9, "who"),))
    ids, tags = taught(make(), example, tokenizer)
    parts = tokenizer.encode([f" {word}" for word in words])
    assert ids == [token for part in parts for token in part]
    inside = len(parts[0] + parts[1])
    expected = ["B-who", *["I-who"] * (inside - 1), *["O"] * (len(ids) - inside)]
    assert [TAGS[tag] for tag in tags] == expected
    assert round_trip(make(), example, tokenizer)["tags"] == ["B-who", "I-who", "O", "O"]


def test_split_words_are_also_learnt_as_they_are_written():
    example = marked('" [Ann] \'s ( in [New York] ) , " said [Bo] . [北 京] 大')
    written = as_written(example)
    assert written.text == '"Ann\'s (in New York)," said Bo. 北京大'
    assert slices(written) == ["Ann", "New York", "Bo", "北京"]


def test_gold_inside_a_word_is_counted_and_stays_a_miss(tokenizer, caplog):
    example, task = marked("two [Qxz]s"), make()
    task.check_scorable([example], tokenizer)
    assert "1 entity begins or ends inside a word" in caplog.text
    assert "data.whole_words=false it would be 0" in caplog.text
    prediction = round_trip(task, example, tokenizer)
    assert prediction["entities"][0]["text"] == "Qxzs"
    assert task.score([example], [prediction])["f1"] == 0
    prediction = round_trip(make(whole_words=False), example, tokenizer)
    assert spans(prediction) == list(example.entities)


def test_a_token_that_holds_part_of_an_entity_is_never_taught_as_outside(tokenizer, caplog):
    assert [tokenizer.tokens[x] for x in tokenizer.encode([" baker"])[0]] == ["Ġbak", "er"]
    example = marked("a b[ak]er")
    assert [TAGS[tag] for tag in taught(make(), example, tokenizer)[1][-2:]] == ["B-who", "O"]
    assert "inside a word or token" in caplog.text and "whole_words" not in caplog.text


def test_aeda_adds_marks_around_entities():
    example, texts = marked("[. Ann] , [New York City] ; is [Bo] [Cy]'s ! !"), set()
    for row in range(100):
        changed = make().augmented(example, marking(row))
        assert slices(changed) == slices(example)
        assert [x for x in changed.text.split() if x not in MARKS] == [
            x for x in example.text.split() if x not in MARKS
        ]
        texts.add(changed.text)
    assert len(texts) > 50


def test_confusions_pair_the_labels_of_one_span():
    found = [(0, 1, "who"), (2, 3, "thing"), (4, 7, "who")]
    prediction = {"entities": [Span(*x)._asdict() for x in found]}
    pairs = make().confusions([marked("[a] [b] [c] d")], [prediction])
    assert [*pairs] == [("who", "thing"), ("who", "(none)"), ("(none)", "who")]


def test_an_overlap_has_to_be_shorter_than_a_window():
    with pytest.raises(InputError, match="room for 14 tokens.*by 14"):
        make(max_length=16, window_overlap=14)


def test_a_head_keeps_the_weights_of_its_tags():
    old, parts = Tags(labels=("O", "I-A", "B-C", "B-A")), {"head": {"bias": np.arange(4)}}
    kept = Tags(labels=tags_for(["a"])).reused(old, parts, "tag", "tag")
    assert kept["head"]["bias"].tolist() == [0, 3, 1]
    assert Tags(labels=tags_for(["a", "c"])).reused(old, parts, "tag", "tag") is None
    grown = Tags(labels=tags_for(["a", "d"])).reused(old, parts, "tag", "tag")
    assert grown["head"]["bias"].tolist() == [0, 3, 1, 1.5, 1.5]
    assert Tags(labels=tags_for(["d", "e"])).reused(old, parts, "tag", "tag") is None


def sentences(count, seed):
    """Split into words. Some entities have two, and some end a sentence."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        who, did, what = map(rng.choice, (support.WHO, support.DID, support.WHAT))
        when = rng.choice([*support.WHEN[:2], "", ""]).split()
        tags = ["B-who", "I-who", "O", "O", "B-thing", *["O"] * len(when), "O"]
        rows.append({"tokens": ["The", who, did, "a", what, *when, "."], "ner_tags": tags})
    return rows


def train(folder, init, **changes):
    folder.mkdir(exist_ok=True)
    data = support.write_json_lines(folder / "train.jsonl", sentences(200, seed=0))
    roberta_jax.finetune("tag", data, init, folder / "run", overrides=SETTINGS | changes)
    return folder / "run"


@pytest.fixture(scope="module")
def run(torch_folder, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tag"), torch_folder)


def test_a_model_trained_on_words_finds_entities_in_running_text(run):
    assert support.logged(run, "eval_f1")[-1] > 0.9
    words = {"words": ["The", "baker", "carried", "a", "basket", "."]}
    text, split, empty = roberta_jax.load(run).predict(["The sailor painted a ladder.", words, " "])
    assert [(x["text"], x["label"]) for x in text["entities"]] == [
        ("The sailor", "who"),
        ("ladder", "thing"),
    ]
    assert split["tags"] == "B-who I-who O O B-thing O".split()
    assert empty == {"entities": None}


@pytest.mark.slow
def test_ensembles_reports_and_its_own_dev_file(run, tmp_path):
    scores = roberta_jax.evaluate([run, f"{run}@20"], run / "dev.jsonl")
    assert scores["f1"] > 0.9 and scores["per_class"]["who"]["examples"] == scores["examples"]
    (row,) = roberta_jax.report(run, tmp_path / "report")["settings"]
    assert (row["task"], row["metric"]) == ("tag", "f1") and row["median"] > 0.9
    (tmp_path / "other.conll").write_text("a O\nParis B-LOC\n")
    with pytest.raises(InputError, match="line 2: the label 'LOC' is not one of those"):
        roberta_jax.evaluate(run, tmp_path / "other.conll")
    (tmp_path / "other.conll").write_text("The O\nbaker B-who\nsaw O\nParis B-LOC\n")
    scores = roberta_jax.evaluate(run, tmp_path / "other.conll")
    assert scores["unknown_labels"] == {"LOC": 1} and scores["recall"] <= 0.5


@pytest.mark.slow
def test_sheets_and_data_in_memory(run, tmp_path):
    import pandas

    frame = pandas.DataFrame(sentences(5, seed=3)).assign(note=range(5))
    roberta_jax.evaluate(run, frame, predictions=tmp_path / "scored.csv")
    scored = pandas.read_csv(tmp_path / "scored.csv")
    assert [*scored] == [
        "tokens",
        "ner_tags",
        "note",
        "predicted_entities",
        "predicted_tags",
        "truncated",
    ]
    predictions = roberta_jax.load(run).predict(frame["tokens"].tolist())
    assert [*map(json.loads, scored["predicted_tags"])] == [x["tags"] for x in predictions]
    (tmp_path / "new.csv").write_text("text\nThe sailor painted a ladder.\n")
    main(["predict", str(run), str(tmp_path / "new.csv"), "--out", str(tmp_path / "out.csv")])
    (cell,) = pandas.read_csv(tmp_path / "out.csv")["entities"]
    assert [x["text"] for x in json.loads(cell)] == ["The sailor", "ladder"]


@pytest.mark.slow
def test_it_resumes_exactly_with_augmentation(torch_folder, tmp_path):
    whole = train(tmp_path / "whole", torch_folder, **{"augment.method": "aeda"})
    stopped = shutil.copytree(whole, tmp_path / "stopped" / "run")
    shutil.rmtree(stopped / "checkpoints" / "40")
    train(stopped.parent, torch_folder, **{"augment.method": "aeda"})
    assert support.timeless_log(stopped) == support.timeless_log(whole)
    assert support.logged(whole, "eval_f1")[-1] > 0.9


@pytest.mark.slow
def test_any_layout_gives_the_same_losses(torch_folder, tmp_path, use_devices):
    exact = support.EXACT | {"train.steps": 4}
    plain = train(tmp_path / "plain", torch_folder, **exact, **{"data.pack": False})
    use_devices(4)
    layout = {"mesh.fsdp": 2, "mesh.tensor": 2, "train.micro_batch_size": 1}
    sharded = train(tmp_path / "sharded", torch_folder, **exact, **layout)
    np.testing.assert_allclose(*(support.logged(x, "loss") for x in (plain, sharded)), rtol=1e-4)


@pytest.mark.slow
def test_it_learns_spans_in_long_texts_without_spaces(torch_folder, tmp_path):
    """A character's first byte tells its tag, as this model is too small to look around."""
    rng = random.Random(0)

    def row():
        parts = (rng.choice("我的要是") * 2 + rng.choice(["[北京]", "[天下]"]) for _ in range(12))
        example = marked("".join(parts))
        return {"text": example.text, "spans": example.entities}

    data = support.write_json_lines(tmp_path / "a.jsonl", [row() for _ in range(40)])
    overrides = SETTINGS | {"train.steps": 60}
    roberta_jax.finetune("tag", data, torch_folder, tmp_path / "run", overrides=overrides)
    scores = roberta_jax.evaluate(tmp_path / "run", [row() for _ in range(10)])
    assert scores["f1"] > 0.9 and (scores["entities"], scores["truncated"]) == (120, 0)


def test_a_document_is_read_in_windows_as_long_as_the_training_texts(tokenizer):
    text = "The baker carried a basket and a ladder to the sailor before dawn on Thursday. " * 2
    sentence = Tagged(text, (Span(4, 9, "who"),))
    task = samples.task_for("tag").fitted_to([sentence] * 10, [])
    (whole,), parts = task.encode([sentence, Tagged(text * 12)], tokenizer)
    assert len(parts) > 12 and max(len(x.ids) for x in parts) <= max(len(whole.ids), 26)
    decided = [token for x in parts for token in x.ids[x.decides]]
    assert decided == parts[0].text.ids
    _, config = task.head.to_transformers({})
    assert type(task.head).from_transformers(config).usual_length == len(text)


def test_an_update_without_a_label_still_finds_it(run, tmp_path, caplog):
    rows = [{name: own[:3] for name, own in row.items()} for row in sentences(60, seed=2)]
    for steps in (2, 4):  # A resumed run has the same labels.
        overrides = SETTINGS | {"train.steps": steps}
        roberta_jax.finetune("tag", rows, run, tmp_path, overrides=overrides)
    assert "keeps 1 class that the data has no row of, such as 'thing'" in caplog.text
    scores = roberta_jax.evaluate(f"{tmp_path}@4", sentences(30, seed=3))
    assert scores["per_class"]["thing"]["recall"] > 0.9
