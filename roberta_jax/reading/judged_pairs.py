"""Pairs and a corpus, as queries with judgements."""

from collections.abc import Mapping, Sequence

from roberta_jax.errors import InputError
from roberta_jax.reading.beir import Collection, Judgement
from roberta_jax.reading.data_file import mostly
from roberta_jax.reading.layouts import Remark
from roberta_jax.reading.pairs import Pair
from roberta_jax.reading.texts import Text, by_id
from roberta_jax.text.class_names import same_text
from roberta_jax.text.readers.records import Row


def as_collection(pairs: Sequence[Pair], corpus: Sequence[Text]) -> Collection:
    """A pair names its document by its id or by its text. A text that the corpus lacks joins it."""
    has_ids = any(text.id is not None for text in corpus)
    documents = by_id(corpus) if has_ids else {str(at): x for at, x in enumerate(corpus)}
    named = {text: pair.where for pair in reversed(pairs) for text in pair.texts[1:]}
    if has_ids and mostly(pair.texts[1].strip() in documents for pair in pairs):
        ids = {text: text.strip() for text in named}
        unknown = [where for text, where in named.items() if ids[text] not in documents]
        remarks = [Remark("judgements of an unknown document", x) for x in reversed(unknown)]
    else:
        documents, remarks = _without_copies(documents)
        known = {same_text(x): own for own, y in documents.items() for x in (*y.cells, y.text)}
        if corpus:
            _check_mostly_known(pairs, known)
        for text, where in reversed(named.items()):
            if same_text(text) not in known:
                own = known[same_text(text)] = f"added-{len(documents)}"
                documents[own] = Text(text, own, Row(None, (), where=where))
                remarks += [Remark("texts that were added to the corpus", where)] if corpus else []
        ids = {text: known[same_text(text)] for text in named}
    queries, judgements = _judged(pairs, ids)
    answered = {x.query for x in judgements if x.grade > 0}
    if not answered:
        raise InputError(f"{pairs[-1].where}: the pairs end without a score above 0.")
    unanswered = [query.row.where for own, query in queries.items() if own not in answered]
    remarks += [Remark("queries without a relevant text", x, skips=True) for x in unanswered]
    return Collection(documents, queries, [x for x in judgements if x.query in answered], remarks)


def _without_copies(documents: Mapping[str, Text]) -> tuple[dict[str, Text], list[Remark]]:
    """Copies of a relevant text would take its places in a ranking, and count as wrong."""
    firsts = {same_text(x.text): own for own, x in reversed([*documents.items()])}
    kept = {
        own: x for own, x in documents.items() if not x.text or firsts[same_text(x.text)] == own
    }
    copies = [x.row.where for own, x in documents.items() if own not in kept]
    return kept, [Remark("copies of another document", where, skips=True) for where in copies]


def _check_mostly_known(pairs: Sequence[Pair], known: Mapping[str, str]) -> None:
    unknown = [pair for pair in pairs if same_text(pair.texts[1]) not in known]
    if 2 * len(unknown) > len(pairs):
        raise InputError(
            f"{unknown[0].where}: {unknown[0].texts[1]!r:.60} is neither the id nor the text of a "
            "document in --corpus, and so it is for most of these pairs."
        )


def _judged(
    pairs: Sequence[Pair], ids: Mapping[str, str]
) -> tuple[dict[str, Text], list[Judgement]]:
    """A text that one pair has as a negative and another as a positive is relevant."""
    queries: dict[str, Text] = {}
    judgements: dict[tuple[str, str], Judgement] = {}
    for pair in pairs:
        query, positive, *negatives = pair.texts
        new = Text(query, f"query-{len(queries)}", Row(None, (), where=pair.where))
        own = queries.setdefault(same_text(query), new).id
        grade = 1.0 if pair.score is None else pair.score
        for text, given in ((positive, grade), *((text, 0.0) for text in negatives)):
            judged = Judgement(own, ids[text], given, pair.where)
            earlier = judgements.setdefault(judged[:2], judged)
            judgements[judged[:2]] = max(earlier, judged, key=lambda x: x.grade)
    return {query.id: query for query in queries.values()}, [*judgements.values()]
