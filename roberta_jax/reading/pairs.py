"""Read a table of pairs of texts, which may have hard negatives or a score."""

import dataclasses
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

from roberta_jax.errors import InputError
from roberta_jax.reading.beir import is_beir, read_collection, splits_in
from roberta_jax.reading.cells import TRUTHS, spelled
from roberta_jax.reading.data_file import DataFile, mostly
from roberta_jax.reading.layouts import Layout, Remark, if_so
from roberta_jax.reading.reader import Reader
from roberta_jax.reading.verdicts import few_values
from roberta_jax.text.class_names import same_text
from roberta_jax.text.readers.columns import ID_COLUMN, Columns, plain
from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record, Row, number_in
from roberta_jax.text.readers.tables import Source

_FIRST, _SECOND, _NEGATIVES, _SCORE = "text", "text_pair", "negatives", "score"
TEXT_NAMES = (
    (
        _FIRST,
        "anchor",
        "query",
        "sentence1",
        "question1",
        "question",
        "premise",
        "text1",
        "#1 String",
    ),
    (
        *(_SECOND, "positive", "pos", "sentence2", "question2", "hypothesis", "text2", "#2 String"),
        *("passage", "document", "answer"),
    ),
)
SCORE_NAMES = (
    *(_SCORE, "label", "labels", "similarity", "similarity_score", "relevance", "relevant"),
    *("is_duplicate", "quality", "gold_label", "target", "match", "is_match"),
)
_NEGATIVE_NAMES = (_NEGATIVES, "negative", "neg", "hard_negative", "hard_negatives", "hard_neg")
_NUMBERED_NEGATIVE = re.compile(r"negative_(\d+)")
_LIKE_NEGATIVES = re.compile(r"(.*[\W_])?neg(atives?)?([\W_\d](?!.*(score|id)).*)?")
# Columns that describe a row without judging it.
_HARMLESS = re.compile(
    r"(.*[\W_])?(q?ids?|idx|index|year|date|url)\d*|row|n|no|number|split|lang(uage)?|source|title"
    r"|topic|category|genre|domain|section|product|author|unnamed:_0|(pos|neg)_scores?"
)
_JUDGEMENT = re.compile(r"relevant|match|contradiction|entailment|^neg(ative)?$|^false$")
_NO_MATCH = re.compile(r"(no[tn]?|neg(ative)?|false|different|0)($|[\W_])", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    """An anchor, its positive and any hard negatives. An input to `predict` has one text."""

    texts: tuple[str, ...]
    score: float | None = None
    id: Any = None
    where: str = dataclasses.field(default="", compare=False)
    original_texts: tuple[str, ...] = ()  # Before augmentation.
    is_judged: bool = False  # It is from a collection, where one query has many pairs.
    # For a single text: that it is a query or a document, or else which prompt it is to have.
    side: str | None = None
    prompt: str | None = None


def graded(pairs: Sequence[Pair], min_score: float | None) -> Sequence[Pair]:
    """For ranking: a score that is too low to match becomes 0."""
    if min_score is None or pairs[0].score is None:
        return pairs
    if all((pair.score or 0) < min_score for pair in pairs):
        raise InputError(
            f"{pairs[0].where}: no pair to be scored reaches data.min_score={min_score:g}. Give "
            "that key a value on this file's scale."
        )
    return [x if (x.score or 0) >= min_score else dataclasses.replace(x, score=0.0) for x in pairs]


@dataclasses.dataclass(frozen=True)
class _Judged(DataFile):
    """A BEIR folder's relevant documents, each in a row with its query."""

    remarks: Sequence[Remark] = ()


def _open_beir(folder: str, split: str, corpus_columns: Sequence[str], encoding: str) -> _Judged:
    found = read_collection(folder, split, corpus_columns, encoding)
    remarks = [remark._replace(skips=True) for remark in found.remarks]
    rows = []
    for query, document, grade, where in found.judgements:
        if found.has_text(document) and grade > 0:
            # In a list, no text can be taken for the spelling of one.
            texts = [found.queries[query].text], [found.documents[document].text]
            rows.append(Row((ID_COLUMN, _FIRST, _SECOND), (query, *texts), where=where))
    return dataclasses.replace(_Judged.of(f"{folder} ({split})", rows), remarks=remarks)


def _read_beir(reader: "Pairs", data: DataFile) -> Iterator[Pair | Remark]:
    assert isinstance(data, _Judged)
    for found in _read(reader, data):
        yield dataclasses.replace(found, is_judged=True) if isinstance(found, Pair) else found
    yield from data.remarks


def _read(reader: "Pairs", data: DataFile) -> Iterator[Pair | Remark]:
    """A list of positives gives a pair for each."""
    (first, second, *others), column = reader.text_columns, reader.label_column
    # A column of ones is what is left of the labels once their matches are picked.
    is_scored = not all(TRUTHS.get(spelled(cell)) for cell in data.filled(column))
    for number, record in enumerate(data.records):
        anchors, positives = _texts(record, first), _texts(record, second)
        if not (anchors and positives):
            yield Remark("rows that lack one of their two texts", record.where, skips=True)
            continue
        if len(anchors) > 1:
            raise record.error(f"{first!r} has {len(anchors)} texts. Give each a row of its own.")
        negatives = [text for own in others for text in _texts(record, own)]
        score = _score(record, column) if data.filled(column) else None
        own_id = record.values.get(reader.id_column, number)
        for positive in positives:
            texts = (anchors[0], positive, *negatives)
            yield Pair(texts, score if is_scored else None, own_id, record.where)


def _texts(record: Record, column: str) -> list[str]:
    """A text such as `[1]` is no list of texts."""
    if record.is_empty(column):
        return []
    cell = unpacked(record.values[column])
    if isinstance(cell, list) and all(isinstance(x, str) for x in cell):
        return [record.as_text(text, column) for text in cell if text.strip()]
    return [record.text(column)]


def _score(record: Record, column: str) -> float:
    names, cell = record.class_names(column), record.values.get(column)
    if record.is_empty(column):
        raise record.error("this pair has no score, and others have.")
    if names and [bool(_NO_MATCH.match(name)) for name in names] != [True, False]:
        raise record.error(
            f"{column!r} numbers the classes {', '.join(names[:5])}, which is no score. Keep the "
            "pairs that belong together, and delete that column."
        )
    if (score := TRUTHS.get(spelled(cell), number_in(cell))) is None:
        raise record.error(
            f"{column!r} is read as the pair's score, so it should be a number, not {cell!r:.40}. "
            f"Keep only the pairs that belong together, and set data.unread_columns={column}."
        )
    return float(score)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pairs(Reader[Pair]):
    text_columns: tuple[str, ...] = ()
    label_column: str = _SCORE
    id_column: str = ID_COLUMN
    header: bool | None = None
    corpus_columns: tuple[str, ...] = ()
    inherited: frozenset[str] = frozenset({"label_column", "id_column"})

    keys = (*Reader.keys, "text_columns", "label_column", "id_column", "header")
    layouts = (
        Layout("pairs", lambda reader, data: {}, _read, is_general=True),
        Layout("beir", lambda reader, data: if_so(isinstance(data, _Judged)), _read_beir),
    )

    def __post_init__(self) -> None:
        if self.label_column in self.text_columns:
            raise InputError(f"{self.label_column!r} is both a text column and the label column.")

    @property
    def input_columns(self) -> Columns:
        if len(self.text_columns) > 1 and "text_columns" not in self.inherited:
            raise InputError("A vector is of one text, so name one column in data.text_columns.")
        names = self.key("text_columns").names((_FIRST, "sentence", *TEXT_NAMES[0]))
        return Columns.of([names], header=self.header)

    def parse_input(self, record: Record) -> Pair:
        return Pair((record.text(self.input_columns.required[0]),))

    @property
    def header_columns(self) -> Columns:
        if len(self.text_columns) == 1:
            raise InputError(
                "data.text_columns takes two columns for a pair, and then any of hard negatives."
            )
        names = [self.key("text_columns").names(x, at) for at, x in enumerate(TEXT_NAMES)]
        return Columns.of(names, header=self.header)

    def open(self, source: Source, split: str, encoding: str) -> DataFile:
        if is_beir(source):
            return _open_beir(str(source), split, self.corpus_columns, encoding)
        return super().open(source, split, encoding)

    def has_splits(self, source: Source) -> bool:
        """A test split must not choose the checkpoint, so it takes a dev split to count."""
        return is_beir(source) and "dev" in splits_in(str(source))

    def with_columns(self, data: DataFile) -> Self:
        key = self.key("text_columns")
        texts = [key.require(data, usual, at) for at, usual in enumerate(TEXT_NAMES)]
        negatives = [key.find(data, place=at) for at in range(2, len(key.columns))]
        texts += [*filter(None, negatives)] or ([] if key.is_set else _usual_negatives(data))
        label = self.key("label_column").find(data, SCORE_NAMES, suits=lambda x: x not in texts)
        id_column = self.key("id_column").find(data, [ID_COLUMN])
        return dataclasses.replace(
            self, text_columns=tuple(texts), label_column=label, id_column=id_column
        )

    @property
    def read_columns(self) -> Sequence[str]:
        return (*self.text_columns, self.label_column, self.id_column)

    def check(self, examples: Sequence[Pair], data: DataFile, split: str) -> None:
        super().check(examples, data, split)
        for column in data.others(*self.read_columns):
            if _LIKE_NEGATIVES.fullmatch(plain(column)):
                problem = "hard negatives. If it does, name it in data.text_columns, after the pair"
            elif examples[0].score is None and _could_judge(data, column):
                problem = "which pairs belong together. If it does, name it in data.label_column"
            else:
                continue
            raise InputError(
                f"{data.name}: the column {column!r} may hold {problem}. Otherwise set "
                f"data.unread_columns={column}."
            )

    def doubts(self, examples: Sequence[Pair], data: DataFile) -> Iterator[str]:
        for column in self.text_columns:
            cells = map(spelled, data.cells(column))
            if mostly(x in TRUTHS or number_in(x) is not None for x in cells if x):
                yield (
                    f"{data.name}: the column {column!r} holds numbers or verdicts, and no texts. "
                    "Name the texts in data.text_columns, and a score in data.label_column."
                )

    def as_row(self, example: Pair) -> dict[str, Any]:
        first, second, *negatives = example.texts
        return {
            "id": example.id,
            _FIRST: first,
            _SECOND: second,
            **({_NEGATIVES: negatives} if negatives else {}),
            **({} if example.score is None else {_SCORE: example.score}),
        }

    def texts_of(self, example: Pair) -> Sequence[str]:
        return sorted(example.texts[:2], key=same_text)  # Swapped, it is the same pair.

    def split_key(self, example: Pair) -> tuple[Hashable, Hashable]:
        texts = tuple(map(same_text, example.texts[:2]))
        return texts, example.score if example.score in (0, 1) else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class QueryPairs(Pairs):
    """For a model that reads both texts at once, so that an input is a pair too."""

    @property
    def input_columns(self) -> Columns:
        """A column called `text` is the query only where no other could be."""
        usual = ("query", *TEXT_NAMES[0]), (*TEXT_NAMES[1], _FIRST)
        names = [self.key("text_columns").names(x, at) for at, x in enumerate(usual)]
        return Columns.of(names, header=self.header)

    def parse_input(self, record: Record) -> Pair:
        return Pair(tuple(map(record.text, self.input_columns.required)))

    def with_columns(self, data: DataFile) -> Self:
        is_open = not (self.key("text_columns").is_set or data.among(TEXT_NAMES[1]))
        if is_open and len(texts := data.among(["query", _FIRST])) == 2:
            named = dataclasses.replace(
                self,
                text_columns=(*texts, *_usual_negatives(data)),
                inherited=self.inherited - {"text_columns"},
            )
            return named.with_columns(data)
        return super().with_columns(data)

    def split_key(self, example: Pair) -> tuple[Hashable, Hashable]:
        return same_text(example.texts[0]), None


def _usual_negatives(data: DataFile) -> list[str]:
    numbers = {x: int(n[1]) for x in data.others() if (n := _NUMBERED_NEGATIVE.fullmatch(plain(x)))}
    return [*data.among(_NEGATIVE_NAMES), *sorted(numbers, key=numbers.__getitem__)]


def _could_judge(data: DataFile, column: str) -> bool:
    """Whether it has a few values that recur, or numbers that are no ids."""
    values, is_harmless = few_values(data, column), _HARMLESS.fullmatch(plain(column))
    if any(map(_JUDGEMENT.search, values)):
        return True
    cells = [
        x for cell in data.filled(column) for x in (cell if isinstance(cell, list) else [cell])
    ]
    numbers = [x for cell in cells if (x := number_in(str(cell).removesuffix("%"))) is not None]
    are_ids = len(set(numbers)) == len(numbers) and all(x.is_integer() for x in numbers)
    are_scores = 2 * len(numbers) > len(cells) and len(set(numbers)) > 1 and not are_ids
    recur = 2 * len(values) <= len(data.records) or values <= {"", *TRUTHS}
    return not is_harmless and (are_scores or (len(values) > 1 and recur))
