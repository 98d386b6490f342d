"""Find the best documents of a corpus for each query."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.inference.answer_sheet import Answer, input_cells, write_answers
from roberta_jax.inference.answering import report_cuts
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.model import Model
from roberta_jax.inference.searching import Searcher
from roberta_jax.inference.settings import SCORING_KEYS
from roberta_jax.reading.beir import read_corpus
from roberta_jax.reading.texts import QUERIES, Text, read_texts
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.search.nearest import Hit
from roberta_jax.text.readers.files import needs_byte_order_mark
from roberta_jax.text.readers.records import Row
from roberta_jax.text.writers.tables import check_fits
from roberta_jax.workflows.predict import check_files

# A file's path, a data frame, texts or dictionaries.
Texts = PathLike | Iterable[str | Mapping[str, Any]]
_UNUSED_KEYS = (*SCORING_KEYS, "data.id_column", "data.header", "data.sheet")


def search(
    model: Model | Models,
    queries: Texts,
    corpus: Texts,
    *,
    rerank: Model | Models | None = None,
    top: int = 10,
    candidates: int | None = None,
    out: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
    int8: bool = False,
) -> Iterator[dict[str, Any]] | dict[str, Any]:
    """Returns each query with its `hits`, or with `out` writes a sheet and returns its counts."""
    if top < 1:
        raise InputError(f"--top is {top}; it must be at least 1.")
    if candidates is not None and candidates < top:
        raise InputError(f"--candidates is {candidates}, too few for the best {top} (--top).")
    check_files(queries, out, "search MODEL --corpus FILE")
    refuse_keys([key for key in overrides or () if key in _UNUSED_KEYS], "search")
    searcher = Searcher.open(model, rerank, candidates, overrides or {}, int8=int8)
    searcher = dataclasses.replace(searcher, candidates=max(searcher.candidates, top))
    settings = searcher.predictors[0].settings
    named = settings["data.text_columns"] if settings.is_set("data.text_columns") else ()
    asked = read_texts(queries, QUERIES, named, encoding)
    documents = read_corpus(corpus, settings["data.corpus_columns"], encoding)
    if out is not None:
        check_fits(out, (text.row for text in (*asked, *documents)))
    found = [*zip(asked, _hits(searcher, asked, documents, top), strict=True)]
    report_cuts(searcher.counts)
    if out is None:
        return (_line(query, hits, documents) for query, hits in found)
    files = [x for x in (queries, corpus) if isinstance(x, str | os.PathLike)]
    has_mark = any(needs_byte_order_mark(file, encoding) for file in files)
    write_answers(as_path(out), _sheet(found, documents), has_mark)
    return {
        "out": str(as_path(out)),
        "queries": len(asked),
        "documents": len(documents),
        "without_text": sum(not text.text for text in (*asked, *documents)),
        "truncated": searcher.counts["truncated"],
    }


def _hits(
    searcher: Searcher, asked: Sequence[Text], documents: Sequence[Text], top: int
) -> Iterator[list[Hit]]:
    """Their positions count the empty documents too. A query without text has none."""
    places = [at for at, document in enumerate(documents) if document.text]
    queries, texts = [x.text for x in asked if x.text], [documents[at].text for at in places]
    hits = searcher.retrieve(queries, texts, top)
    found = iter(searcher.rerank(queries, texts, hits) if searcher.reranker else hits)
    for query in asked:
        yield [Hit(places[at], score) for at, score in next(found)[:top]] if query.text else []


def _line(query: Text, hits: Sequence[Hit], documents: Sequence[Text]) -> dict[str, Any]:
    found = [
        {**_id(documents[at]), "index": at, "score": score, "text": documents[at].text}
        for at, score in hits
    ]
    return {**_id(query), "query": query.text, "hits": found}


def _id(text: Text) -> dict[str, Any]:
    return {} if text.id is None else {"id": text.id}


def _sheet(
    found: Iterable[tuple[Text, Sequence[Hit]]], documents: Sequence[Text]
) -> Iterator[tuple[Row, Answer]]:
    for query, hits in found:
        if not hits:
            yield query.row, Answer({})
        for rank, (at, score) in enumerate(hits, 1):
            cells = input_cells(documents[at].row)
            if "id" not in cells:  # As BEIR spells it, the column would be `document__id`.
                cells = {"id" if name == "_id" else name: cell for name, cell in cells.items()}
            own = {f"document_{name}": cell for name, cell in cells.items()}
            yield query.row, Answer({"rank": rank, "score": score, **own})
