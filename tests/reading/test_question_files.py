"""Questions as `datasets` and annotation tools write them."""

import csv
import json

import pytest

from roberta_jax import InputError
from roberta_jax.reading.questions import Answer, Question, Questions
from roberta_jax.reading.summary import show, summary
from roberta_jax.text.readers.given_tables import GivenTable
from tests import support
from tests.tasks.samples import task_for

CONTEXT = "Ines rowed, and Tom slept."
ASKED = {"Who rowed?": Answer("Ines", 0), "Who slept?": Answer("Tom", 16)}


def qas(answers):
    return [{"question": question, **answers(*answer)} for question, answer in ASKED.items()]


def flat(answers):
    return [{"context": CONTEXT, **row} for row in qas(answers)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def span(text, start):
    return {"start": start, "end": start + len(text), "text": text, "labels": ["Answer"]}


HUB = flat(lambda text, start: {"answers": {"text": [text], "answer_start": [start]}})
PARAGRAPH = {"context": CONTEXT, "qas": qas(lambda x, at: {"answers": [span(x, at)]})}
LABEL_STUDIO = [
    {
        "data": {"text": CONTEXT, "question": question},
        "annotations": [{"result": [{"type": "labels", "value": span(*answer)}]}],
    }
    for question, answer in ASKED.items()
]
JSON_LAYOUTS = {
    "lines": lines(HUB),
    "array": json.dumps(HUB, indent=1),
    "rows under data": json.dumps({"version": "1", "data": HUB}, indent=0),
    "columns": json.dumps({key: [row[key] for row in HUB] for key in HUB[0]}),
    "pandas": json.dumps({key: dict(enumerate(row[key] for row in HUB)) for key in HUB[0]}),
    "paragraphs": json.dumps([PARAGRAPH]),
    "articles": lines([{"title": "Boats", "paragraphs": [PARAGRAPH]}]),
    "flattened": lines(flat(lambda x, at: {"answers.text": [x], "answers.answer_start": [at]})),
    "one answer": lines(flat(lambda x, at: {"answers": {"text": x, "answer_start": at}})),
    "label studio": json.dumps(LABEL_STUDIO),
    "label studio's short form": json.dumps(flat(lambda x, at: {"answer": [span(x, at)]})),
}


def read(path, **keys):
    reading = Questions(**keys).read(str(path), "train", "utf-8")
    show(reading)
    return reading.examples


def check(path):
    questions = read(path)
    assert [(x.question, x.context, *x.answers) for x in questions] == [
        (question, CONTEXT, answer) for question, answer in ASKED.items()
    ]


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_layouts_under_any_name(tmp_path, layout):
    for name in ("a.json", "a.jsonl", "a"):
        (tmp_path / name).write_text(JSON_LAYOUTS[layout])
        check(tmp_path / name)


def numpy_cell(text, start):
    starts = f"array([{start}], dtype=int32)"
    return {"answers": f"{{'text': array(['{text}'], dtype=object),\n 'answer_start': {starts}}}"}


@pytest.mark.parametrize(
    "rows", [HUB, flat(numpy_cell), flat(lambda x, at: {"answer": x, "answer_start": at})]
)
def test_csv_layouts(tmp_path, rows):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    check(tmp_path / "a.csv")


def test_a_task_that_nobody_annotated_is_counted(tmp_path, caplog):
    skipped = LABEL_STUDIO[0] | {"annotations": [{"was_cancelled": True, "result": []}]}
    (tmp_path / "a.json").write_text(json.dumps([*LABEL_STUDIO, skipped]))
    check(tmp_path / "a.json")
    assert "Skipped rows without a label: 1" in caplog.text and "item 3" in caplog.text


def test_an_answer_without_a_start_must_occur_once(tmp_path):
    def starts(rows):
        path = support.write_json_lines(tmp_path / "a.jsonl", rows)
        return [question.located.start for question in read(path)]

    assert starts(flat(lambda text, _: {"answer": text})) == [0, 16]
    with pytest.raises(InputError, match="line 1: .* has it 2 times"):
        starts([{"question": "Who?", "context": "Tom rowed to Tom.", "answer": "Tom"}])


def starts(questions, **keys):
    reader = Questions(**keys)
    rows = [reader.as_row(question) | {"id": at} for at, question in enumerate(questions)]
    return [x.located.start for x in reader.read(GivenTable(rows, "a"), "train", "").examples]


def asked(context, start):
    return Question("Who?", context, (Answer("Tom", start),), where="a.json")


@pytest.mark.parametrize(
    ("opening", "counted_as"),
    [("🚣" * 9, 18), ("é" * 9, 18), ("船" * 5, 15), ("\r\n" * 9, 9), ("\n" * 9, 18)],
    ids=["utf-16", "utf-8", "three bytes", "crlf as one", "lf as two"],
)
def test_starts_in_other_units(opening, counted_as):
    assert starts([asked(f"{opening}Tom saw Tom", counted_as)]) == [len(opening)]


def test_the_whole_file_shows_its_unit():
    either, utf_16 = asked("🚣" * 8 + "Tom saw Tom", 16), asked("🚣Tom", 2)
    assert starts([either]) == [16]
    assert starts([either, utf_16]) == [8, 1]


def test_a_repaired_start_is_shown():
    row = {"question": "Who slept?", "context": CONTEXT, "answer": "Tom", "answer_start": 14}
    reading = Questions().read(GivenTable([row], "rows"), "train", "utf-8")
    assert summary(reading)["first"][0]["answers"] == [{"text": "Tom", "answer_start": 16}]


def test_a_repaired_start_leaves_the_digest_of_a_stored_run():
    assert (
        task_for("squad:v1").reader.digest([asked("🚣" * 6 + "Tom saw Tom", 12)])
        == "a4a0616e9070816a"
    )


def test_a_spreadsheet_needs_a_start_only_where_the_answer_is_there_twice(tmp_path):
    rows = "question,context,answer,answer_start\nWho?,Al met Tom,Tom,\nWho?,Al met Al,Al,7\n"
    (tmp_path / "a.csv").write_text(rows)
    assert [x.located for x in read(tmp_path / "a.csv")] == [Answer("Tom", 7), Answer("Al", 7)]


def test_a_start_between_two_occurrences_is_refused():
    with pytest.raises(InputError, match="row 0 .* has it 2 times.*data.offsets=nearest"):
        starts([asked("Tom rowed and met Tom.", 15)])
    assert starts([asked("Tom rowed and met Tom.", 15)], offsets="nearest") == [18]
