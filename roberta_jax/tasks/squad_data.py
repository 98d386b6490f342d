"""Questions in SQuAD's JSON layout, in JSON Lines, or from TFDS."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.text.columns import Columns
from roberta_jax.text.files import file_type, read_lines
from roberta_jax.text.records import Record, as_record, parse_object
from roberta_jax.text.tables import read_table

logger = logging.getLogger(__name__)

# A wrong `answer_start` this close to just one occurrence of the answer surely means that one.
NEAR_CHARACTERS = 10
# A context is tokenized whole, with offsets. This is a long novel.
MAX_CONTEXT_CHARACTERS = 2_000_000


class Answer(NamedTuple):
    text: str
    start: int


class Excerpt(NamedTuple):
    """One window's tokens of the context, and among them the answer's first and last."""

    ids: NDArray[np.int32]
    answer: tuple[int, int] | None


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    question: str
    context: str
    answers: tuple[Answer, ...] | None = None  # None in a test set.
    id: str = ""
    excerpt: Excerpt | None = None  # Only in a training unit.
    where: str = dataclasses.field(default="", compare=False)


def unanswered(record: Record) -> Question:
    if len(context := record.text("context")) > MAX_CONTEXT_CHARACTERS:
        raise record.error(
            f"the context has over {MAX_CONTEXT_CHARACTERS:,} characters. Divide it."
        )
    return Question(record.text("question"), context)


def read_questions(source: str, split: str, encoding: str) -> list[Question]:
    if is_tfds(source):
        records = read_tfds(source, split.replace("dev", "validation"))
    elif file_type(source) in (".jsonl", ".ndjson", ".parquet"):
        records = read_table(
            source, Columns(("question", "context"), ("answers", "id", "is_impossible")), encoding
        )
    else:
        records = _official_records(source, encoding)
    questions: dict[str, Question] = {}
    for number, record in enumerate(records):
        identifier = record.text("id") if "id" in record.values else str(number)
        if identifier in questions:
            raise record.error(f"the id {identifier!r} is used twice; predictions are kept by id.")
        questions[identifier] = dataclasses.replace(
            unanswered(record), answers=_answers(record), id=identifier, where=record.where
        )
    return list(questions.values())


def _official_records(path: str, encoding: str) -> Iterator[Record]:
    advice = "SQuAD's layout is data, paragraphs, qas; name a JSON Lines file .jsonl."
    document = parse_object("".join(read_lines(path, encoding)), path, advice)
    for a, article in enumerate(document.items("data")):
        for p, item in enumerate(as_record(article, f"{path}, data[{a}]").items("paragraphs")):
            paragraph = as_record(item, f"{path}, data[{a}].paragraphs[{p}]")
            context = paragraph.text("context")
            for q, question in enumerate(paragraph.items("qas")):
                record = as_record(question, f"{paragraph.where}.qas[{q}]")
                where = f"{record.where} (id {record.values.get('id')})"
                yield Record({**record.values, "context": context}, where)


def _answers(record: Record) -> tuple[Answer, ...] | None:
    impossible = {"true": True, "1": True, "false": False, "0": False}.get(
        str(record.values.get("is_impossible")).lower()
    )
    if impossible:
        return ()
    if (given := record.values.get("answers")) is None:
        return None
    if isinstance(given, dict):  # TFDS and Hugging Face keep a list for each field.
        lists = Record(given, record.where)
        pairs = itertools.zip_longest(lists.items("text"), lists.items("answer_start"))
        given = [{"text": text, "answer_start": start} for text, start in pairs]
    items = Record({"answers": given}, record.where).items("answers")
    if impossible is False and not items:
        raise record.error("it has no answers, yet is_impossible is false.")
    answers = [as_record(item, record.where) for item in items]
    return tuple(Answer(x.text("text"), int(x.number("answer_start"))) for x in answers)


def with_true_starts(questions: Sequence[Question]) -> list[Question]:
    """Keep each question's first answer, stripped, at the place where the context has it."""
    located, repaired = [], []
    for question in questions:
        if not question.answers:
            located.append(question)
            continue
        text, start = question.answers[0]
        start, text = start + len(text) - len(text.lstrip()), text.strip()
        if start < 0 or not text or not question.context.startswith(text, start):
            start = _only_place(question, text, start)
            repaired.append(question)
        located.append(dataclasses.replace(question, answers=(Answer(text, start),)))
    if repaired:
        logger.warning(
            f"Repaired {len(repaired):,} wrong answer_start values, first at {repaired[0].where}."
        )
    return located


def _only_place(question: Question, text: str, start: int) -> int:
    places = (
        [match.start() for match in re.finditer(re.escape(text), question.context)] if text else []
    )
    near = [place for place in places if abs(place - start) <= NEAR_CHARACTERS]
    if len(near or places) != 1:
        raise InputError(
            f"{question.where}: the answer {text!r:.60} is not at answer_start {start}, and the "
            f"context has it {len(places)} times. Correct the answer or its start."
        )
    return (near or places)[0]
