"""Questions with their answers, from a file or from TFDS."""

import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.reading import offsets
from roberta_jax.reading.cells import TRUTHS, spelled
from roberta_jax.reading.data_file import DataFile
from roberta_jax.reading.fixed_columns import FixedColumns, only_layout
from roberta_jax.reading.label_studio import versions
from roberta_jax.reading.layouts import Remark, labelled_only
from roberta_jax.reading.nested_questions import question_rows
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import data_lines, file_type, first_filled
from roberta_jax.text.readers.given_tables import GivenTable
from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.readers.tables import JSON_LINES_TYPES, TABLE_TYPES, Source

# For starts that are only roughly right.
NEAREST = "nearest"
# A wrong start means an occurrence this near, if every other one is this many times as far.
NEAR_CHARACTERS, FARTHER = 10, 10
UNKNOWN_START = -1
# A context is tokenized whole, with offsets. This is a long novel.
MAX_CONTEXT_CHARACTERS = 2_000_000
_OTHER_TABLES = {*TABLE_TYPES} - {*JSON_LINES_TYPES}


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
    # The first answer, stripped, at the place where the context has it, if that is certain.
    located: Answer | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Questions(FixedColumns[Question]):
    allows_no_answer: bool = False
    offsets: str = ""

    keys = (*FixedColumns.keys, "offsets")
    layouts = only_layout("questions")
    input_columns = Columns(("question", "context"))
    header_columns = Columns(
        ("question", "context"),
        ("answers", "answer_start", "id", "is_impossible"),
        aliases={
            "context": ["text"],
            "answers": ["answer", "answer_text", "answers.text", "annotations"],
            "answer_start": ["answers.answer_start"],
        },
    )

    def __post_init__(self) -> None:
        offsets.check_unit(self.offsets, NEAREST)

    def for_task(self, task: str) -> Self:
        return dataclasses.replace(self, allows_no_answer=task == "squad:v2")

    def has_splits(self, source: Source) -> bool:
        return is_tfds(source) and "@" not in str(source)

    def rows(self, source: Source, split: str, columns: Columns, encoding: str) -> Iterable[Row]:
        if is_tfds(source):
            return read_tfds(str(source), split.replace("dev", "validation"))
        if not isinstance(source, GivenTable) and file_type(source) not in _OTHER_TABLES:
            first, lines = first_filled(data_lines(source, encoding))
            if file_type(source) in JSON_LINES_TYPES or first.lstrip().startswith(("{", "[")):
                return question_rows(list(lines), str(source))
        return super().rows(source, split, columns, encoding)

    def examples(self, records: Iterable[Record]) -> Iterator[Question | Remark]:
        questions: dict[str, Question] = {}
        for record in records:
            if (own_id := record.text("id")) in questions:
                raise record.error(f"the id {own_id!r} is used twice; predictions are kept by id.")
            questions[own_id] = dataclasses.replace(
                self.parse_input(record), answers=_answers(record), id=own_id, where=record.where
            )
        located = [*_located([*questions.values()], self.offsets)]
        yield from (x for x in located if isinstance(x, Remark))
        yield from labelled_only(
            [x for x in located if isinstance(x, Question)], lambda x: x.answers
        )

    def check(self, examples: Sequence[Question], data: DataFile, split: str) -> None:
        super().check(examples, data, split)
        for question in examples:
            if question.answers == () and not self.allows_no_answer:
                raise InputError(f"{question.where} has no answer, which only squad:v2 allows.")
            if question.answers and not question.located and split == "train":
                text, start = question.answers[0]
                answer = f"{question.where}: the answer {text!r:.60}"
                found = f"the context has it {question.context.count(text.strip())} times"
                if start == UNKNOWN_START:
                    raise InputError(f"{answer} has no answer_start, and {found}.")
                raise InputError(
                    f"{answer} is not at answer_start {start}, and {found}. Correct it, or set "
                    f"data.offsets={NEAREST} if starts are only roughly right."
                )

    def is_labelled(self, examples: Sequence[Question]) -> bool:
        return all(example.answers is not None for example in examples)

    def lacks_text(self, record: Record) -> bool:
        return any(map(record.is_empty, self.input_columns.required))

    def parse_input(self, record: Record) -> Question:
        if len(context := record.text("context")) > MAX_CONTEXT_CHARACTERS:
            raise record.error(
                f"the context has over {MAX_CONTEXT_CHARACTERS:,} characters. Divide it."
            )
        return Question(record.text("question"), context)

    def as_row(self, example: Question) -> dict[str, Any]:
        answers = [{"text": text, "answer_start": start} for text, start in example.answers or ()]
        texts = {"question": example.question, "context": example.context}
        return {"id": example.id, **texts, "answers": answers}

    def shown_row(self, example: Question) -> dict[str, Any]:
        if example.located and example.answers:
            example = dataclasses.replace(example, answers=(example.located, *example.answers[1:]))
        return self.as_row(example)

    def texts_of(self, example: Question) -> Sequence[str]:
        return example.question, example.context

    def split_key(self, example: Question) -> tuple[Hashable, Hashable]:
        return example.context, None


def _answers(record: Record) -> tuple[Answer, ...] | None:
    impossible = TRUTHS.get(spelled(record.values.get("is_impossible")))
    if impossible:
        return ()
    if record.is_empty("answers"):
        return None
    items = [*itertools.chain(*versions(_listed_answers(record), record.where))]
    if impossible is False and not items:
        raise record.error("it has no answers, yet is_impossible is false.")
    answers = [Record(x if isinstance(x, dict) else {"text": x}, record.where) for x in items]
    return tuple(
        Answer(answer.as_text(answer.field("text"), "text"), _start(answer)) for answer in answers
    )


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


def _located(questions: Sequence[Question], unit: str) -> Iterator[Question | Remark]:
    """The unit that most of the file fits goes first."""
    claims = [(x.context, [_claim(answer) for answer in (x.answers or ())[:1]]) for x in questions]
    units = [unit] if unit in offsets.UNITS else offsets.ranked_units(claims)
    for question, (context, own) in zip(questions, claims, strict=True):
        for claim in own:
            exact = filter(None, (offsets.fitting(context, own, x)[0] for x in units))
            start = next((start for start, _ in exact), None)
            if start is None and (start := _likely_start(context, claim, unit)) is None:
                continue
            question = dataclasses.replace(question, located=Answer(claim.quoted or "", start))
            if claim.start not in (start, UNKNOWN_START):
                yield Remark("wrong answer_start values, repaired", question.where)
        yield question


def _claim(answer: Answer) -> offsets.Claim:
    spaces = len(answer.text) - len(answer.text.lstrip())
    start = answer.start + spaces if answer.start >= 0 else answer.start
    return offsets.Claim(start, None, answer.text.strip())


def _likely_start(context: str, claim: offsets.Claim, unit: str) -> int | None:
    found = re.finditer(f"(?={re.escape(claim.quoted)})", context) if claim.quoted else ()
    starts = sorted((x.start() for x in found), key=lambda start: abs(start - claim.start))
    if len(starts) > 1 and unit != NEAREST:
        nearest, second = (abs(start - claim.start) for start in starts[:2])
        if claim.start < 0 or nearest > NEAR_CHARACTERS or second < FARTHER * nearest:
            return None
    return next(iter(starts), None)
