"""Read a BEIR folder: a corpus, queries, and for each split the judgements that join them."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.reading.layouts import Remark
from roberta_jax.reading.texts import DOCUMENTS, QUERIES, Text, by_id, read_texts
from roberta_jax.storage import Path, PathLike, as_path
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.given_tables import DEV_SPLITS
from roberta_jax.text.readers.tables import read_table

_QUERY, _DOCUMENT, _GRADE = "query-id", "corpus-id", "score"
_COLUMNS = Columns.of(
    [(_QUERY, "query_id"), (_DOCUMENT, "corpus_id"), (_GRADE, "relevance")], key=""
)


class Judgement(NamedTuple):
    query: str
    document: str
    grade: float
    where: str


@dataclasses.dataclass(frozen=True)
class Collection:
    """Texts by their ids. A judgement's query is there and has text; its document may not."""

    documents: Mapping[str, Text]
    queries: Mapping[str, Text]
    judgements: Sequence[Judgement]
    remarks: Sequence[Remark] = ()

    @property
    def grades(self) -> dict[str, dict[str, float]]:
        """By query and document, for the judged queries."""
        grades = collections.defaultdict[str, dict[str, float]](dict)
        for judgement in self.judgements:
            grades[judgement.query][judgement.document] = judgement.grade
        return grades

    def has_text(self, document: str) -> bool:
        return document in self.documents and bool(self.documents[document].text)


def is_beir(source: Any) -> bool:
    folder = as_path(str(source))
    return folder.is_dir() and any((folder / x).exists() for x in ("qrels", "corpus.jsonl"))


def splits_in(folder: PathLike) -> dict[str, Path]:
    """The dev split may be called `validation`."""
    qrels = as_path(folder) / "qrels"
    files = {x.stem: x for x in qrels.iterdir() if x.suffix == ".tsv"} if qrels.is_dir() else {}
    dev = files.get("dev") or files.get("validation")
    return dict.fromkeys(DEV_SPLITS, dev) | files if dev else files


def read_corpus(source: Any, named: Sequence[str], encoding: str) -> list[Text]:
    """Of a BEIR folder, or of anything that `read_texts` takes."""
    is_folder = isinstance(source, str | os.PathLike) and is_beir(source)
    source = _file(source, "corpus.jsonl") if is_folder else source
    return read_texts(source, DOCUMENTS, named, encoding)


def read_collection(
    folder: PathLike, split: str, corpus_columns: Sequence[str], encoding: str
) -> Collection:
    if split not in (splits := splits_in(folder)):
        others = f", only {', '.join(sorted({x.name for x in splits.values()}))}" if splits else ""
        raise InputError(f"{folder} has no qrels/{split}.tsv{others}.")
    judgements = _judgements(splits[split], encoding)
    queries = by_id(read_texts(_file(folder, "queries.jsonl"), QUERIES, (), encoding))
    documents = by_id(read_corpus(folder, corpus_columns, encoding))
    remarks = [
        *_lacking("query", [(x.query, x.where) for x in judgements], queries),
        *_lacking("document", [(x.document, x.where) for x in judgements], documents),
    ]
    usable = [x for x in judgements if x.query in queries and queries[x.query].text]
    answered = {x.query for x in usable if x.grade > 0}
    places = {x.query: x.where for x in usable if x.query not in answered}
    remarks += [Remark("judged queries without a relevant document", x) for x in places.values()]
    return Collection(documents, queries, usable, remarks)


def _file(folder: PathLike, name: str) -> Path:
    if not (path := as_path(folder) / name).exists():
        raise InputError(f"{folder} is laid out as a BEIR folder, but lacks {name}.")
    return path


def _judgements(path: Path, encoding: str) -> list[Judgement]:
    found: dict[tuple[str, str], Judgement] = {}
    for record in read_table(path, _COLUMNS, encoding):
        query, document = (record.text(column).strip() for column in (_QUERY, _DOCUMENT))
        own = Judgement(query, document, record.number(_GRADE), record.where)
        if (first := found.setdefault((query, document), own)).grade != own.grade:
            raise record.error(f"this query and document have another score at {first.where}.")
    if not any(judgement.grade > 0 for judgement in found.values()):
        raise InputError(f"{path} has no judgement with a score above 0.")
    return [*found.values()]


def _lacking(kind: str, ids: Sequence[tuple[str, str]], texts: Mapping[str, Text]) -> list[Remark]:
    """`ids` has each judgement's, with its place."""
    lacking = [(own, where) for own, where in ids if not (own in texts and texts[own].text)]
    if 2 * len(lacking) > len(ids):
        own, where = lacking[0]
        raise InputError(
            f"{where}: there is no {kind} with the id {own!r:.60} and a text, and so it is for "
            f"most of that file. The first {kind} has the id {next(iter(texts))!r:.60}."
        )
    return [
        Remark(f"judgements of an {'empty' if own in texts else 'unknown'} {kind}", where)
        for own, where in lacking
    ]
