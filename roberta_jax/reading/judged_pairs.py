"""Pairs and a corpus, as queries with judgements."""

import re
from collections.abc import Sequence

from roberta_jax.errors import InputError
from roberta_jax.reading.beir import Collection, Judgement
from roberta_jax.reading.data_file import mostly
from roberta_jax.reading.layouts import Remark
from roberta_jax.reading.pairs import Pair
from roberta_jax.reading.texts import Text, by_id
from roberta_jax.text.class_names import same_text
from roberta_jax.text.readers.records import Row

_ID = re.compile(r"[!-~]+")


def as_collection(pairs: Sequence[Pair], corpus: Sequence[Text]) -> Collection:
    """A pair names its document by its id or by its text. A text that the corpus lacks joins it."""
    has_ids = any(text.id is not None for text in corpus)
    documents = by_id(corpus) if has_ids else {str(at): x for at, x in enumerate(corpus)}
    are_ids = has_ids and mostly(pair.texts[1].strip() in documents for pair in pairs)
    ids = {same_text(x): own for own, text in documents.items() for x in (text.body, text.text)}
    unknown = [x for x in pairs if same_text(x.texts[1]) not in ids and _ID.fullmatch(x.texts[1])]
    if corpus and not are_ids and 2 * len(unknown) > len(pairs):
        raise InputError(
            f"{unknown[0].where}: {unknown[0].texts[1]!r:.60} is neither the id nor the text of a "
            "document in --corpus, and so it is for most of these pairs."
        )
    # Copies of a relevant text would otherwise take its places in a ranking, and count as wrong.
    copies = [] if are_ids else [x for x, y in documents.items() if ids[same_text(y.text)] != x]
    remarks = [
        Remark("copies of another document", documents[own].row.where, skips=True)
        for own in copies
        if documents[own].text
    ]
    for own in filter(lambda x: documents[x].text, copies):
        del documents[own]

    def document(text: str, where: str) -> str:
        if are_ids:
            if text.strip() not in documents:
                remarks.append(Remark("judgements of an unknown document", where))
            return text.strip()
        if same_text(text) not in ids:
            own = ids[same_text(text)] = f"added-{len(documents)}"
            documents[own] = Text(text, own, Row(None, (), where=where))
            if corpus:
                remarks.append(Remark("texts that were added to the corpus", where))
        return ids[same_text(text)]

    queries: dict[str, Text] = {}
    judgements: dict[tuple[str, str], Judgement] = {}
    for pair in pairs:
        query, positive, *negatives = pair.texts
        new = Text(query, f"query-{len(queries)}", Row(None, (), where=pair.where))
        own = queries.setdefault(same_text(query), new).id
        grade = 1.0 if pair.score is None else pair.score
        for text, given in ((positive, grade), *((text, 0.0) for text in negatives)):
            judged = Judgement(own, document(text, pair.where), given, pair.where)
            earlier = judgements.setdefault(judged[:2], judged)
            judgements[judged[:2]] = max(earlier, judged, key=lambda x: x.grade)
    if not any(x.grade > 0 for x in judgements.values()):
        raise InputError(f"{pairs[-1].where}: the pairs end without a score above 0.")
    return Collection(
        documents, {x.id: x for x in queries.values()}, [*judgements.values()], remarks
    )
