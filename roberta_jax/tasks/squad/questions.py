"""Questions with their answers, from a file or from TFDS."""

import dataclasses
import itertools
import logging
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.tasks.label_cells import without_unlabelled
from roberta_jax.tasks.reading import Reader
from roberta_jax.tasks.squad.answer_starts import Claim, exact_starts
from roberta_jax.tasks.squad.file_layouts import question_records
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record

logger = logging.getLogger(__name__)

UNKNOWN_START = -1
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Questions(Reader[Question]):
    allows_no_answer: bool = False

    input_columns = Columns(("question", "context"))

    def has_splits(self, source: str) -> bool:
        return is_tfds(source) and "@" not in source

    def read(self, source: str, split: str, encoding: str) -> list[Question]:
        questions = read_questions(source, split, encoding)
        unanswerable = next((question for question in questions if question.answers == ()), None)
        if unanswerable and not self.allows_no_answer:
            raise InputError(f"{unanswerable.where} has no answer, which only squad:v2 allows.")
        return questions

    def is_labelled(self, examples: Sequence[Question]) -> bool:
        return all(example.answers is not None for example in examples)

    def lacks_text(self, record: Record) -> bool:
        return any(map(record.is_empty, self.input_columns.required))

    def parse_input(self, record: Record) -> Question:
        return unanswered(record)

    def as_row(self, example: Question) -> dict[str, Any]:
        answers = [{"text": text, "answer_start": start} for text, start in example.answers or ()]
        texts = {"question": example.question, "context": example.context}
        return {"id": example.id, **texts, "answers": answers}

    def split_key(self, example: Question) -> tuple[Hashable, Hashable]:
        return example.context, None


def unanswered(record: Record) -> Question:
    if len(context := record.text("context")) > MAX_CONTEXT_CHARACTERS:
        raise record.error(
            f"the context has over {MAX_CONTEXT_CHARACTERS:,} characters. Divide it."
        )
    return Question(record.text("question"), context)


def read_questions(source: str, split: str, encoding: str) -> list[Question]:
    if is_tfds(source):
        records = read_tfds(source, split.replace("dev", "validation"))
    else:
        records = question_records(source, encoding)
    questions: dict[str, tuple[Record, Question]] = {}
    for number, record in enumerate(records):
        identifier = record.text("id") if "id" in record.values else str(number)
        if identifier in questions:
            raise record.error(f"the id {identifier!r} is used twice; predictions are kept by id.")
        questions[identifier] = (
            record,
            dataclasses.replace(
                unanswered(record), answers=_answers(record), id=identifier, where=record.where
            ),
        )
    return without_unlabelled([*questions.values()], lambda question: question.answers)


def _answers(record: Record) -> tuple[Answer, ...] | None:
    impossible = {"true": True, "1": True, "false": False, "0": False}.get(
        str(record.values.get("is_impossible")).lower()
    )
    if impossible:
        return ()
    if record.is_empty("answers"):
        return None
    items = _listed_answers(record)
    if impossible is False and not items:
        raise record.error("it has no answers, yet is_impossible is false.")
    answers = [Record(x if isinstance(x, dict) else {"text": x}, record.where) for x in items]
    return tuple(Answer(answer.text("text"), _start(answer)) for answer in answers)


def _listed_answers(record: Record) -> list[Any]:
    written = record.field("answers")
    # An answer such as `[1]` is text if the context has it.
    is_text = isinstance(written, str) and written != "[]" and written in record.text("context")
    given = written if is_text else unpacked(written)
    items = given if isinstance(given, list) else [given]
    if items and "answer_start" in record.values and not isinstance(items[0], dict):
        starts = unpacked(record.field("answer_start"))
        given = {"text": items, "answer_start": starts if isinstance(starts, list) else [starts]}
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        # TFDS and Hugging Face keep a list for each field.
        starts = Record(given, record.where).items("answer_start")
        pairs = itertools.zip_longest(given["text"], starts)
        return [{"text": text, "answer_start": start} for text, start in pairs]
    return given if isinstance(given, list) else [given]


def _start(answer: Record) -> int:
    key = next((key for key in ("answer_start", "start") if not answer.is_empty(key)), None)
    return int(answer.number(key)) if key else UNKNOWN_START


def _claims(questions: Sequence[Question]) -> dict[int, Claim]:
    """Each first answer, stripped, by its question's position."""
    firsts = {at: (x.context, *x.answers[0]) for at, x in enumerate(questions) if x.answers}
    return {
        at: Claim(context, text.strip(), start + (len(text) - len(text.lstrip())) * (start >= 0))
        for at, (context, text, start) in firsts.items()
    }


def with_true_starts(questions: Sequence[Question], has_begun: bool = False) -> list[Question]:
    """Keep each question's first answer, stripped, at the place where the context has it."""
    located, repaired, claims = list(questions), [], _claims(questions)
    for (at, claim), exact in zip(claims.items(), exact_starts([*claims.values()]), strict=True):
        start = claim.only_likely_place() if exact is None else exact
        if start is None and has_begun:  # Release 0.1.0 was content with the nearest.
            start = next(iter(claim.places()), None)
        if start is None:
            raise InputError(
                f"{questions[at].where}: the answer {claim.text!r:.60} is not at answer_start "
                f"{claim.start}, and the context has it {len(claim.places())} times. Correct the "
                "answer or its start."
            )
        if start != claim.start:
            repaired.append(questions[at])
        located[at] = dataclasses.replace(questions[at], answers=(Answer(claim.text, start),))
    if repaired:
        logger.warning(
            f"Repaired {len(repaired):,} wrong answer_start values, first at {repaired[0].where}."
        )
    return located
