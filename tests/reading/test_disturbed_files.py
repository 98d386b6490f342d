"""Known examples in every layout, disturbed as people do: the same examples, or a refusal."""

import collections
import random

import pytest

from roberta_jax import InputError
from roberta_jax.reading.catalogue import READERS
from tests.reading.files import (
    CLASSES,
    LABEL_SETS,
    NOTES,
    SENTENCES,
    TOPICS,
    as_csv,
    as_lines,
    notes,
    reader,
    saved,
    tagged,
)
from tests.tasks.pairs import write_beir

TRIALS = 40
JOINERS = (",", ", ", ";", "|", "#", "/", " ", " and ", "+", "\n", "_", " - ")
NAMES = ("Text", "LABEL", "labels", "body", "class", "tags", "sentence", "note", "x", "answer")
EXTRAS = {
    "id": lambda at: at,
    "row": lambda at: f"r{at}",
    "day": lambda at: f"2025-03-{1 + at % 28:02}",
    "urgent": lambda at: at % 2,
    "weight": lambda at: at / 7,
    "comment": lambda at: "" if at % 4 else "asked twice",
}

NUMBERS = [at / 4 for at in range(30)]
NUMBERED_SETS = [tuple(str(TOPICS.index(x)) for x in own) for own in LABEL_SETS]
WORDS = [[*tagged(*sentence)] for sentence in SENTENCES]
PAIRS = [(f"What of {text}?", text) for text in NOTES]


def ticks(own):
    return {topic: int(topic in own) for topic in TOPICS}


def word_rows(word=str, tag=str):
    return [
        {"sentence_id": number, "word": word(x), "tag": tag(y)}
        for number, own in enumerate(WORDS)
        for x, y in own
    ]


def characters(text, spans):
    tags = ["O"] * len(text)
    for start, end, label in spans:
        tags[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return [*zip(text, tags, strict=True)]


def lists(sentences):
    return [{"tokens": [x for x, _ in own], "tags": [y for _, y in own]} for own in sentences]


LETTERS = [characters(*sentence) for sentence in SENTENCES]
QUOTED = [(f'{text} "', spans) for text, spans in SENTENCES]
SETS, ENTITIES = [*zip(NOTES, LABEL_SETS, strict=True)], [(x, tuple(y)) for x, y in SENTENCES]
# The preset with its keys, the rows, and what each example holds.
LAYOUTS = {
    "classes": ("classify", {}, notes(CLASSES), [*zip(NOTES, CLASSES, strict=True)]),
    "numbers": (
        "classify",
        {"regression": True},
        notes(NUMBERS),
        [*zip(NOTES, NUMBERS, strict=True)],
    ),
    "label-lists": ("classify", {}, notes(map(list, LABEL_SETS)), SETS),
    "label-vectors": (
        "classify",
        {},
        notes([*ticks(own).values()] for own in LABEL_SETS),
        [*zip(NOTES, NUMBERED_SETS, strict=True)],
    ),
    "label-objects": ("classify", {}, notes(map(ticks, LABEL_SETS), "cats"), SETS),
    "label-columns": ("classify", {}, [{"text": x} | ticks(own) for x, own in SETS], SETS),
    "joined-labels": ("classify", {}, notes(map(",".join, LABEL_SETS)), SETS),
    "row-per-label": (
        "classify",
        {"multi_label": True},
        [{"text": text, "label": x} for text, own in SETS for x in own],
        SETS,
    ),
    "spans": ("tag", {}, [{"text": x, "spans": [*map(list, y)]} for x, y in SENTENCES], ENTITIES),
    "word-lists": ("tag", {}, lists(WORDS), ENTITIES),
    "character-lists": ("tag", {}, lists(LETTERS), ENTITIES),
    "word-rows": ("tag", {}, word_rows(), ENTITIES),
    "prefixed-word-rows": ("tag", {}, word_rows(word="en:{}".format), ENTITIES),
    "conllu-features": ("tag", {}, word_rows(tag="name={}".format), ENTITIES),
    "quoted-word-rows": (
        "tag",
        {},
        [
            {"sentence_id": at, "word": '""""' if x == '"' else x, "tag": y}
            for at, own in enumerate(QUOTED)
            for x, y in tagged(*own)
        ],
        [(text, tuple(spans)) for text, spans in QUOTED],
    ),
    "character-rows": (
        "tag",
        {},
        [
            {"sentence_id": at, "word": x, "tag": y}
            for at, own in enumerate(LETTERS)
            for x, y in own
        ],
        ENTITIES,
    ),
    "pairs": (
        "embed",
        {},
        [{"query": x, "passage": y} for x, y in PAIRS],
        [(x, None) for x in PAIRS],
    ),
    "questions": (
        "squad:v1",
        {},
        [{"question": x, "context": y, "answer": "about"} for x, y in PAIRS],
        [(x, "about") for x in PAIRS],
    ),
    "choices": (
        "race",
        {},
        [{"question": x, "context": y, "options": ["no", "yes"], "answer": "B"} for x, y in PAIRS],
        [(x, 1) for x in PAIRS],
    ),
}
CONTENTS = {
    "classify": lambda x: (*x.texts, x.label),
    "tag": lambda x: (x.text, x.entities),
    "embed": lambda x: (x.texts, x.score),
    "squad:v1": lambda x: ((x.question, x.context), x.answers and x.located.text),
    "race": lambda x: ((x.question, x.context), x.answer),
}


def swapped(rng, rows):
    order = rng.sample([*rows[0]], len(rows[0]))
    return [{name: row[name] for name in order} for row in rows]


def with_another_column(rng, rows):
    """Beside a column for each label, one more of 0 and 1 would be a label too."""
    name = rng.choice([x for x in EXTRAS if x != "urgent" or TOPICS[0] not in rows[0]])
    cell = EXTRAS[name]
    return [row | {name: cell(at)} for at, row in enumerate(rows)]


def renamed(rng, rows):
    """A label's column has its label as its name, so that one stays."""
    old, new = rng.choice([x for x in rows[0] if x not in TOPICS]), rng.choice(NAMES)
    if new.lower() in map(str.lower, rows[0]):
        return rows
    return [{new if name == old else name: x for name, x in row.items()} for row in rows]


def with_a_blank_cell(rng, rows):
    at, name = rng.randrange(len(rows)), rng.choice([*rows[0]])
    return [row | {name: ""} if number == at else row for number, row in enumerate(rows)]


def with_another_joiner(rng, rows):
    joiner = rng.choice(JOINERS)
    is_joined = any("billing,delivery" in str(cell) for row in rows for cell in row.values())

    def joined(cell):
        return cell.replace(",", joiner) if is_joined and isinstance(cell, str) else cell

    return [{name: joined(cell) for name, cell in row.items()} for row in rows]


DISTURBANCES = (swapped, with_another_column, renamed, with_a_blank_cell, with_another_joiner)


def written(rng, folder, rows):
    """Words also go without a header, as in CoNLL."""
    name = rng.choice(["a.csv", "a.jsonl", "a.conll" if "word" in rows[0] else "a.csv"])
    if name != "a.conll":
        content = as_csv(rows, rng.choice(",;")) if name == "a.csv" else as_lines(rows)
        return saved(folder, name, content)
    lines, sentence = [], 0
    for row in rows:
        if row.get("sentence_id", "") not in ("", sentence):
            lines, sentence = [*lines, ""], row["sentence_id"]
        lines.append("\t".join(map(str, row.values())))
    return saved(folder, name, "\n".join(lines))


def test_every_layout_is_tried():
    assert {x.name for kind in READERS.values() for x in kind.layouts} == {*LAYOUTS, "beir"}


def test_a_beir_folder_from_windows_and_in_another_order_gives_the_same_pairs(tmp_path):
    folder = write_beir(tmp_path)
    clean = reader("embed").read(str(folder), "train", "utf-8")
    for name in ("corpus.jsonl", "queries.jsonl", "qrels/train.tsv"):
        lines = (folder / name).read_text().splitlines()
        lines = lines[::-1] if name.endswith(".jsonl") else [*lines, lines[-1]]
        (folder / name).write_text("\n".join([*lines, "", ""]), "utf-8-sig", newline="\r\n")
    assert (clean.reader.layout, len(clean.examples)) == ("beir", 24)
    assert reader("embed").read(str(folder), "train", "utf-8").examples == clean.examples


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_disturbed_file_gives_the_same_examples_or_is_refused(tmp_path, layout):
    preset, keys, rows, expected = LAYOUTS[layout]
    rng, own_reader, read = random.Random(layout), reader(preset, **keys), 0
    clean = own_reader.read(saved(tmp_path, "clean.jsonl", rows), "train", "utf-8")
    assert clean.reader.layout == layout and [*map(CONTENTS[preset], clean.examples)] == expected
    for _ in range(TRIALS):
        disturbed, chosen = rows, rng.sample(DISTURBANCES, rng.randint(1, 3))
        for disturb in chosen:
            disturbed = disturb(rng, disturbed)
        try:
            reading = own_reader.read(written(rng, tmp_path, disturbed), "train", "utf-8")
        except InputError:
            continue
        read += 1
        if not own_reader.is_labelled(reading.examples):  # No run takes such a file.
            continue
        found = collections.Counter(map(CONTENTS[preset], reading.examples))
        changed = max(
            (found - collections.Counter(expected)).total(), len(expected) - found.total()
        )
        # What a blank cell held is gone, and the reading has to say so.
        # Among characters, a blank is a space.
        is_said = with_a_blank_cell in chosen and (reading.remarks or "character" in layout)
        assert changed <= (2 if is_said else 0), (chosen, disturbed[:3], reading.reader)
    assert read > TRIALS / 8
