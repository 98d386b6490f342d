"""Questions with options, from RACE's folders, TFDS or a table."""

import dataclasses
import logging
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.storage import as_path
from roberta_jax.tasks.label_cells import single_label, without_unlabelled
from roberta_jax.tasks.reading import Reader
from roberta_jax.text.class_names import same_name
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import find_files, read_lines
from roberta_jax.text.readers.records import Record, parse_object
from roberta_jax.text.readers.tables import read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

LEVELS = ("middle", "high")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_LEVEL = re.compile("|".join(LEVELS))


@dataclasses.dataclass(frozen=True, slots=True)
class Choice:
    context: str
    question: str
    options: tuple[str, ...]
    answer: int | None = None
    id: Any = None
    level: str = ""
    where: str = dataclasses.field(default="", compare=False)

    def statements(self) -> list[str]:
        """Each option fills the question's blanks, or follows the question."""
        question = self.question if "_" in self.question else f"{self.question} _"
        return [single_spaced(question.replace("_", option)) for option in self.options]


def single_spaced(text: str) -> str:
    return " ".join(text.split())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices(Reader[Choice]):
    input_columns = Columns(("context", "question", "options"), aliases={"context": ["article"]})

    def has_splits(self, source: str) -> bool:
        if is_tfds(source):
            return "@" not in source
        return any((as_path(source) / split).is_dir() for split in ("train", "dev", "test"))

    def read(self, source: str, split: str, encoding: str) -> list[Choice]:
        if not is_tfds(source) and not as_path(source).is_dir():
            required = (*self.input_columns.required, "answer")
            columns = dataclasses.replace(
                self.input_columns, required=required, optional=("id", "level")
            )
            records = enumerate(read_table(source, columns, encoding))
            rows = [(record, self._labelled(record, number)) for number, record in records]
            return without_unlabelled(rows, lambda choice: choice.answer)
        passages = sorted(self._passages(source, split, encoding), key=lambda passage: passage[0])
        if empty := sum(not record.items("questions") for _, record in passages):
            logger.warning(f"Skipped {counted(empty, 'passage')} without a question.")
        return [question for passage in passages for question in self._questions(*passage)]

    def _passages(self, source: str, split: str, encoding: str) -> Iterator[tuple[str, Record]]:
        """Each with its official id, such as `high123.txt`."""
        if is_tfds(source):
            both = [f"{source}/{level}" for level in LEVELS]
            for name in both if source == "tfds:race" else [source]:
                yield from ((x.text("example_id"), x) for x in read_tfds(name, split))
            return
        for path in find_files([as_path(source) / split if self.has_splits(source) else source]):
            record = parse_object("".join(read_lines(path, encoding)), str(path))
            yield f"{path.parent.name}{path.name}", record

    def _questions(self, passage: str, record: Record) -> Iterator[Choice]:
        columns = [record.items(name) for name in ("questions", "options", "answers")]
        if len(set(map(len, columns))) > 1:
            raise record.error("it has different numbers of questions, options and answers.")
        level = found.group() if (found := _LEVEL.match(passage)) else ""
        for number, (question, options, answer) in enumerate(zip(*columns, strict=True)):
            values = {"context": record.field("article"), "question": question, "options": options}
            values |= {"answer": answer, "level": level}
            where = f"{record.where}, question {number + 1}"
            yield self._labelled(Record(values, where), f"{passage}-{number}")

    def _labelled(self, record: Record, default_id: Any) -> Choice:
        choice, given = self.parse_input(record), single_label(record, "answer")
        count = len(choice.options)
        answers = {
            x: at for at in range(count) for x in (str(at), _LETTERS[at : at + 1] or str(at))
        }
        name = same_name(given.text("answer")).upper() if given else ""
        if given and name not in answers:
            raise record.error(
                f"the answer {name!r} is not an option's letter, or its number from 0."
            )
        identifier, level = record.values.get("id", default_id), record.values.get("level") or ""
        return dataclasses.replace(
            choice, answer=answers.get(name), id=identifier, level=level, where=record.where
        )

    def parse_input(self, record: Record) -> Choice:
        options = Record(
            {f"option {at}": x for at, x in enumerate(record.items("options"))}, record.where
        )
        if len(options.values) < 2:
            raise record.error("a question needs at least two options.")
        return Choice(
            record.text("context"),
            record.text("question"),
            tuple(map(options.text, options.values)),
        )

    def is_labelled(self, examples: Sequence[Choice]) -> bool:
        return all(example.answer is not None for example in examples)

    def as_row(self, example: Choice) -> dict[str, Any]:
        return {name: x for name, x in dataclasses.asdict(example).items() if name != "where"}

    def split_key(self, example: Choice) -> tuple[Hashable, Hashable]:
        return example.context, example.level
