"""A published embedder on a real collection, beside sentence-transformers and trec_eval."""

import collections
import csv

import numpy as np
import pytest

import roberta_jax
from tests import support

pytestmark = pytest.mark.acceptance
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_the_scores_are_trec_evals(data):
    import pytrec_eval
    from sentence_transformers import SentenceTransformer

    folder, grades = data / "cranfield", collections.defaultdict(dict)
    for row in csv.DictReader((folder / "qrels/test.tsv").read_text().splitlines(), delimiter="\t"):
        grades[row["query-id"]][row["corpus-id"]] = int(row["score"])
    queries, documents = (
        {
            x["_id"]: f"{x.get('title', '')} {x['text']}".strip()
            for x in support.read_json_lines(path)
        }
        for path in (folder / "queries.jsonl", folder / "corpus.jsonl")
    )
    model = SentenceTransformer(MODEL, device="cpu")
    table = model.similarity(
        model.encode_query([queries[x] for x in grades]),
        model.encode_document([*documents.values()]),
    )
    scored = (dict(zip(documents, own, strict=True)) for own in table.tolist())
    judge = pytrec_eval.RelevanceEvaluator(grades, {"ndcg_cut_10", "recall_100"})
    by_query = judge.evaluate(dict(zip(grades, scored, strict=True))).values()
    found = roberta_jax.evaluate(MODEL, folder, split="test")
    for ours, theirs in (("ndcg_at_10", "ndcg_cut_10"), ("recall_at_100", "recall_100")):
        expected = np.mean([own[theirs] for own in by_query])
        print(f"{ours}: {found[ours]} here, {expected} there")
        assert found[ours] == pytest.approx(expected, abs=1e-6)
