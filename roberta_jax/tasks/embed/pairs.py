"""Read a table of pairs of texts, which may have hard negatives or a score."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from roberta_jax.errors import InputError
from roberta_jax.tasks.embed.groups import linked_groups
from roberta_jax.tasks.embed.unread_columns import UnreadColumns, column_name
from roberta_jax.tasks.reading import Reader
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

_FIRST, _SECOND, _NEGATIVES, _SCORE = "text", "text_pair", "negatives", "score"
# A file's column is the first of these that it has.
_FIRST_NAMES = (
    *("anchor", "query", "sentence1", "question1", "question", "premise", "text1", "#1 String"),
    _FIRST,
)
_SECOND_NAMES = (
    *(_SECOND, "positive", "pos", "sentence2", "question2", "hypothesis", "text2", "#2 String"),
    *("passage", "document", "answer"),
)
_SCORE_NAMES = (
    *(_SCORE, "label", "labels", "similarity", "similarity_score", "relevance", "relevant"),
    *("is_duplicate", "quality", "gold_label", "target", "match", "is_match"),
)
MAX_NUMBERED_NEGATIVES = 16
_NEGATIVE_NAMES = (
    *(_NEGATIVES, "negative", "neg", "hard_negative", "hard_negatives", "hard_neg"),
    *(f"negative_{number}" for number in range(MAX_NUMBERED_NEGATIVES + 2)),
)
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NO_MATCH = re.compile(r"(no[tn]?|neg(ative)?|false|different|0)($|[\W_])", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    """An anchor, its positive and any hard negatives. An input to `predict` has one text."""

    texts: tuple[str, ...]
    score: float | None = None
    id: Any = None
    where: str = dataclasses.field(default="", compare=False)
    original_texts: tuple[str, ...] = ()  # Before augmentation.


class _PairColumns(NamedTuple):
    wanted: Columns
    # Those that may hold negatives, and those that may hold a score.
    negatives: Sequence[str]
    scores: Sequence[str]


def same_text(text: str) -> str:
    """Equal for texts that differ only in case or spacing."""
    return " ".join(text.casefold().split())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pairs(Reader[Pair]):
    text_columns: tuple[str, ...] = ()
    label_column: str = _SCORE
    id_column: str = ID_COLUMN
    header: bool | None = None
    # The keys whose columns a file may lack; see `with_standard_names`.
    inherited: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.label_column in self.text_columns:
            raise InputError(f"{self.label_column!r} is both a text column and the label column.")

    def with_standard_names(self, keys: Collection[str]) -> Self:
        return dataclasses.replace(self, inherited=tuple(keys))

    def for_dev(self, train: Sequence[Pair]) -> Self:
        """Pairs for training are often scored on a file of another kind."""
        return self.with_standard_names(("text_columns", "label_column", "id_column"))

    @property
    def input_columns(self) -> Columns:
        if self._names_are_fixed and len(self.text_columns) > 1:
            raise InputError("A vector is of one text, so name one column in data.text_columns.")
        column = (*self.text_columns, _FIRST)[0]
        aliases = {} if self._names_are_fixed else {column: (_FIRST, "sentence", *_FIRST_NAMES)}
        return Columns([column], header=self.header, aliases=aliases)

    def parse_input(self, record: Record) -> Pair:
        return Pair((record.text(self.input_columns.required[0]),))

    def read(self, source: str, split: str, encoding: str) -> list[Pair]:
        return self._for_file(source, encoding)._read(source, encoding)

    def _for_file(self, source: str, encoding: str) -> Self:
        """Inherited positions would fit any file, so they come after the usual names."""
        if not self.text_columns or self._names_are_fixed:
            return self
        label = _SCORE if self.label_column.isdecimal() else self.label_column
        usual = type(self)(label_column=label, inherited=self.inherited)
        for reader in (usual, self) if self.text_columns[0].isdecimal() else (self, usual):
            with contextlib.suppress(InputError):
                next(read_table(source, reader._pair_columns().wanted, encoding), None)
                return reader
        return self

    def _read(self, source: str, encoding: str) -> list[Pair]:
        columns, negatives, scores = self._pair_columns()
        pairs: list[Pair] = []
        lacking: list[str] = []
        unread = UnreadColumns()
        for number, record in enumerate(read_table(source, columns, encoding)):
            if any(map(record.is_empty, columns.required[:2])):
                lacking.append(record.where)
                continue
            texts = [_one_text(record, column) for column in columns.required[:2]]
            texts += _negatives(record, negatives)
            own_id = record.values.get(self.id_column, number)
            pairs.append(Pair(tuple(texts), _score(record, scores), own_id, record.where))
            row = record.row
            assert row
            unread.note(row)
            if len(pairs) == 1 and not self.text_columns:
                found = (column_name(row, row.positions[x]) for x in columns.required[:2])
                logger.info(f"{source}: a pair is the columns {' and '.join(found)}.")
        if lacking:
            rows = counted(len(lacking), "row that lacks", "rows that lack")
            logger.warning(f"Skipped {rows} one of its two texts, first at {lacking[0]}.")
        unread.warn(source, has_scores=any(pair.score is not None for pair in pairs))
        return _with_useful_scores(pairs)

    def _pair_columns(self) -> _PairColumns:
        if len(self.text_columns) == 1:
            raise InputError(
                "data.text_columns takes two columns for a pair, and then any of hard negatives."
            )
        texts = self.text_columns or (_FIRST_NAMES[0], _SECOND, *_NEGATIVE_NAMES)
        required = [*(texts if self._names_are_fixed else texts[:2])]
        others = _without(_SCORE_NAMES, (*texts, self.label_column, self.id_column))
        scores = [self.label_column, *others]
        if self.label_column != _SCORE and "label_column" not in self.inherited:
            scores = scores[:1]
            required += scores
        aliases = {} if self.text_columns else {texts[0]: _FIRST_NAMES, texts[1]: _SECOND_NAMES}
        columns = Columns(required, (), self.header, aliases, sparse=required[2:], whole_rows=True)
        optional = _without((*texts, *scores), required)
        if not columns.has_header:  # A name could only match a text of the first row.
            optional = [*filter(str.isdecimal, optional)]
        needs_id = self.id_column != ID_COLUMN and "id_column" not in self.inherited
        columns = dataclasses.replace(columns, optional=optional).with_id(self.id_column, needs_id)
        return _PairColumns(columns, texts[2:], scores)

    @property
    def _names_are_fixed(self) -> bool:
        return bool(self.text_columns) and "text_columns" not in self.inherited

    def as_row(self, example: Pair) -> dict[str, Any]:
        first, second, *negatives = example.texts
        return {
            "id": example.id,
            _FIRST: first,
            _SECOND: second,
            **({_NEGATIVES: negatives} if negatives else {}),
            **({} if example.score is None else {_SCORE: example.score}),
        }

    def split_key(self, example: Pair) -> tuple[Hashable, Hashable]:
        texts = tuple(map(same_text, example.texts[:2]))
        return texts, example.score if example.score in (0, 1) else None

    def split_keys(self, examples: Sequence[Pair]) -> list[tuple[Hashable, Hashable]]:
        texts, scores = zip(*map(self.split_key, examples), strict=True)
        return list(zip(linked_groups(texts), scores, strict=True))


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    return [name for name in names if name.casefold() not in map(str.casefold, others)]


def _listed(record: Record, column: str) -> list[str] | None:
    """A text such as `[1]` is no list of texts."""
    cell = unpacked(record.values[column])
    return cell if isinstance(cell, list) and all(isinstance(x, str) for x in cell) else None


def _one_text(record: Record, column: str) -> str:
    if (texts := _listed(record, column)) is None:
        return record.text(column)
    if len(texts) != 1:
        raise record.error(f"a pair has a list of {len(texts)} texts. Give each a row of its own.")
    return Record({column: texts[0]}, record.where).text(column)


def _negatives(record: Record, columns: Sequence[str]) -> Iterator[str]:
    for column in (x for x in columns if x in record.values and not record.is_empty(x)):
        if column == _NEGATIVE_NAMES[-1] and columns == _NEGATIVE_NAMES:
            raise record.error(
                f"over {MAX_NUMBERED_NEGATIVES} columns of negatives. Name those to use in "
                f"data.text_columns, or give them as one list called {_NEGATIVES}."
            )
        listed = _listed(record, column)
        cells = [record.values[column]] if listed is None else filter(str.strip, listed)
        yield from (Record({column: cell}, record.where).text(column) for cell in cells)


def _score(record: Record, columns: Sequence[str]) -> float | None:
    column = next((x for x in columns if x in record.values), None)
    if column is None or record.is_empty(column):
        return None
    names = record.class_names.get(column, ())
    if names and [bool(_NO_MATCH.match(name)) for name in names] != [True, False]:
        raise record.error(
            f"{column!r} numbers the classes {', '.join(names[:5])}, which is no score. Keep the "
            "pairs that belong together, and delete that column."
        )
    written = str(record.values[column]).strip().casefold()
    try:
        return _TRUTHS[written] if written in _TRUTHS else record.number(column)
    except InputError as error:
        raise InputError(
            f"{error} It is read as the pair's score. If every pair belongs together, delete "
            "that column."
        ) from None


def _with_useful_scores(pairs: list[Pair]) -> list[Pair]:
    scores: Mapping[float | None, Pair] = {pair.score: pair for pair in reversed(pairs)}
    if None in scores and len(scores) > 1:
        raise InputError(f"{scores[None].where}: this pair has no score, and others have.")
    if scores.keys() == {1.0}:  # What is left of a label column once its matches are picked.
        return [dataclasses.replace(pair, score=None) for pair in pairs]
    return pairs
