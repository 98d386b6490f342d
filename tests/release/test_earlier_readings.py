"""A run of version 1 or 2 goes on with its rows, though a new run would read its file otherwise."""

import hashlib
import types

import pytest

from roberta_jax import InputError
from roberta_jax.corpus.sources import RawText
from roberta_jax.migrations.corpora import as_trained_on
from roberta_jax.runs.examples import read_training_set
from roberta_jax.tasks.mlm.corpora import Corpora
from tests.reading.files import CLASSES, LABEL_SETS, TOPICS, notes, overrides, reader, saved
from tests.reading.test_layouts import (
    HALF_BLANK,
    LABEL_FILES,
    PAIRS,
    ROW_PER_LABEL,
    WORD_FILES,
    two_lines,
    with_column,
)

SEVERAL = {"multi_label": True}
FEES = [", ".join(own).replace("billing", "fees (a, b)") for own in LABEL_SETS]
# The preset, its keys, the file, and the labels of the run's head.
FILES = {
    "id_first.conll": ("tag", {}, WORD_FILES["id_first.conll"], ()),
    "language.txt": ("tag", {}, WORD_FILES["language.txt"], ()),
    "chunks.conll": ("tag", {}, WORD_FILES["chunks.conll"], ()),
    "misc.conllu": ("tag", {"label_column": "9"}, WORD_FILES["misc.conllu"], ()),
    "crlf.jsonl": ("tag", {}, [*two_lines(line_end="\r\n")], ()),
    "characters.jsonl": ("tag", {}, [{"tokens": [*"a b"], "tags": ["B-X", "O", "O"]}], ()),
    "rejected.jsonl": (
        "classify",
        {},
        with_column(notes(CLASSES), "answer", ["accept", "reject"]),
        TOPICS,
    ),
    "numpy.csv": (
        "classify",
        {},
        LABEL_FILES["numpy_names.csv"],
        [f"np.str_({x!r})" for x in TOPICS],
    ),
    "brackets.csv": ("classify", SEVERAL, notes(FEES), ["fees (a", "b)", *TOPICS[1:]]),
    "joiners.csv": ("classify", {}, notes(["a", "b", "a,b", "b;a"] * 7 + ["a", "b"]), "ab"),
    "rows.csv": ("classify", SEVERAL, ROW_PER_LABEL, TOPICS),
    "blanks.csv": ("classify", {}, HALF_BLANK, TOPICS),
    "answers.csv": (
        "classify",
        {},
        with_column(with_column(notes(CLASSES), "score", [1]), "truncated", [0]),
        TOPICS,
    ),
    "total.csv": ("classify", {"regression": True}, "text,label\na,1\nb,2\nTotal,3\n", ()),
    "verdicts.csv": ("embed", {}, with_column(PAIRS, "same", "01"), ()),
    "rivals.csv": ("embed", {}, with_column(PAIRS, "positive", "01"), ()),
}
# What those releases stored for these files.
DIGESTS = {
    "id_first.conll": "ed66327f524e3dcf",
    "language.txt": "8677e66df363e647",
    "chunks.conll": "7d8546e754bed6e1",
    "misc.conllu": "faffe8506c054600",
    "crlf.jsonl": "f7cc8816ce41b6b6",
    "characters.jsonl": "10e9b447fb11d995",
    "rejected.jsonl": "83b707164fa56342",
    "numpy.csv": "74c6089ece0929e5",
    "brackets.csv": "50872a57d7b866d7",
    "joiners.csv": "bee18b820af0d493",
    "rows.csv": "0de290eefc2af791",
    "blanks.csv": "92404f21310b07ed",
    "answers.csv": "83b707164fa56342",
    "total.csv": "7f5d969cd5b4b642",
    "verdicts.csv": "b2a0ce3e65c2f13e",
    "rivals.csv": "852dc69fdbe34a4d",
}


def earlier_run(digest, labels=(), keys=None):
    return types.SimpleNamespace(
        readings=None,
        config=overrides(keys or {}),
        head={"labels": labels},
        identity={"data": [digest]},
    )


@pytest.mark.parametrize("name", FILES)
def test_the_stored_digest_finds_the_reading(tmp_path, name):
    preset, keys, content, labels = FILES[name]
    own, path = reader(preset, **keys), saved(tmp_path, name, content)
    run = earlier_run(DIGESTS[name], labels, keys)
    assert read_training_set(own, path, "utf-8", run).digest == DIGESTS[name]
    try:
        afresh = read_training_set(own, path, "utf-8").digest
    except InputError:
        afresh = None
    assert afresh != DIGESTS[name]


def test_the_nearest_answer_stays(tmp_path):
    row = {"question": "Who?", "context": "So the cat and later the cat", "answer": "cat"}
    own, path = reader("squad:v1"), saved(tmp_path, "a.jsonl", [row | {"answer_start": 14}])
    run = earlier_run(own.settled(data := own.open(path, "train", "utf-8")).parse(data).digest)
    assert read_training_set(own, path, "utf-8", run).examples[0].located.start == 7


def test_a_corpus_keeps_the_markup_that_was_trained_on(tmp_path):
    text = RawText((saved(tmp_path, "wiki_00", '<doc id="1" title="A">\nA\n\nRain.\n</doc>\n'),))
    assert next(as_trained_on(text, ["1cb3ae951b2e842a"]).lines()).startswith("<doc")
    assert as_trained_on(text, [text.digest]) is as_trained_on(text, ["other"]) is text


def test_a_corpus_keeps_the_escapes_that_were_trained_on(tmp_path):
    text = RawText((saved(tmp_path, "wiki_00", '<doc id="1" title="A">\nR&amp;D\n</doc>\n'),))
    as_then = hashlib.sha256(b"R&amp;D\n\n").hexdigest()[:16]
    assert (next(text.lines()), next(as_trained_on(text, [as_then]).lines())) == ("R&D", "R&amp;D")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("shard", [("a.jsonl", [{"text": "Rain."}]), ("a.txt", "Rain.\n")])
def test_a_corpus_keeps_the_readme_that_was_trained_on(tmp_path, tmp_path_factory, version, shard):
    files = saved(tmp_path, "README.md", "A crawl.\n"), saved(tmp_path, *shard)
    as_then = {
        1: hashlib.sha256(b"A crawl.\n\nRain.\n\n").hexdigest()[:16],
        2: RawText(files).digest,
    }
    (text,) = Corpora().open_as_known([str(tmp_path)], "utf-8", [as_then[version]]).values()
    assert text.survey.chunks and [*text.lines()] == ["A crawl.", "", "Rain.", ""]
    entries = [str(tmp_path), saved(tmp_path_factory.mktemp("more"), "b.txt", "Snow.\n")]
    known, new = Corpora().open_as_known(entries, "utf-8", [as_then[version]]).values()
    assert (known.digest, next(new.lines())) == (as_then[version], "Snow.")
