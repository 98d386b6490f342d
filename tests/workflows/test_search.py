"""`search`, the scores of a search, and training for one."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

import roberta_jax
from roberta_jax import InputError
from roberta_jax.migrations.runs import upgraded
from roberta_jax.reading.pairs import Pairs
from tests import support
from tests.tasks import pairs

QUERIES = ["Which ladder has the baker?", "The sailor's basket"]
TEXTS = ["The baker painted a ladder.", "=A basket, twice", "It rained.", "A window"]


@pytest.fixture(scope="module")
def embedder(torch_folder, tmp_path_factory):
    model = {"prompts": {"query": "A lantern: ", "document": "The window: "}}
    folder = tmp_path_factory.mktemp("embedder") / "model"
    return pairs.with_pooling_files(
        torch_folder, folder, model=model, encoder={"max_seq_length": 32}
    )


@pytest.fixture(scope="module")
def reranker(tokenizer, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("reranker"), "ForSequenceClassification"
    settings = {"num_labels": 1, "max_position_embeddings": 34, "initializer_range": 0.3}
    return support.save_torch_model(folder, tokenizer, kind, **settings)


@pytest.fixture
def beir(tmp_path):
    return pairs.write_beir(tmp_path / "beir")


def cosines(folder, queries, texts):
    model, tokenizer = support.load_torch(folder, "ForMaskedLM")

    def vector(text):
        inputs = tokenizer(text, truncation=True, max_length=32, return_tensors="pt")
        mean = model.base_model(**inputs).last_hidden_state[0].mean(0).detach()
        return (mean / mean.norm()).numpy()

    asked = np.array([vector(f"A lantern: {x}") for x in queries])
    return asked @ np.array([vector(f"The window: {x}") for x in texts]).T


def logits(folder, both):
    model, tokenizer = support.load_torch(folder, "ForSequenceClassification")
    options = {"padding": True, "truncation": True, "max_length": 32, "return_tensors": "pt"}
    return model(**tokenizer(*map(list, zip(*both, strict=True)), **options)).logits[:, 0].detach()


def test_hits_are_pytorchs_best_and_then_the_rerankers(embedder, reranker):
    expected = cosines(embedder, QUERIES, TEXTS)
    found = roberta_jax.search(embedder, QUERIES, ["", *TEXTS], top=3)
    again = roberta_jax.search(embedder, QUERIES, TEXTS, top=2, rerank=reranker, candidates=3)
    for query, scores, first, second in zip(QUERIES, expected, found, again, strict=True):
        best = np.argsort(-scores)[:3]
        assert [(x["index"], x["text"]) for x in first["hits"]] == [(x + 1, TEXTS[x]) for x in best]
        assert [x["score"] for x in first["hits"]] == pytest.approx(scores[best], abs=1e-5)
        chances, order = logits(reranker, [(query, TEXTS[x]) for x in best]).sigmoid().topk(2)
        assert [x["index"] for x in second["hits"]] == best[order].tolist()
        assert [x["score"] for x in second["hits"]] == pytest.approx(chances, abs=1e-5)


def test_bm25_gives_a_reranker_only_texts_that_share_a_word(reranker, caplog):
    def found(queries, candidates):
        lines = roberta_jax.search(reranker, queries, TEXTS, top=3, candidates=candidates)
        return [{hit["index"] for hit in line["hits"]} for line in lines]

    assert found(["basket or window", "umbrella"], candidates=3) == [{1, 3}, set()]
    assert "1 query has no word of the corpus" in caplog.text
    assert found(["umbrella"], candidates=3) == [set()]
    assert len(found(["umbrella"], candidates=4)[0]) == 3
    unmatched = [{"query": "umbrella", "positive": TEXTS[0]}]
    assert roberta_jax.evaluate(reranker, unmatched, corpus=TEXTS, candidates=3)["mrr"] == 0


def test_a_sheet_has_both_files_columns_and_keeps_a_query_without_text(embedder, tmp_path):
    queries, corpus, out = (tmp_path / f"{x}.csv" for x in ("queries", "corpus", "out"))
    queries.write_text(f"ticket,Question\n7,{QUERIES[0]}\n8,\n")
    corpus.write_text("id;title;body;url\n007;Ladders;=How to paint one;x\n008;;It rained.;y\n")
    assert roberta_jax.search(embedder, queries, corpus, out=out)["without_text"] == 1
    *hits, empty = csv.DictReader(out.read_text().splitlines())
    assert [*empty] == ["ticket", "Question", "rank", "score"] + [
        f"document_{x}" for x in ("id", "title", "body", "url")
    ]
    assert (empty["ticket"], empty["rank"], [x["rank"] for x in hits]) == ("8", "", ["1", "2"])
    hit = next(x for x in hits if x["document_id"] == "007")
    expected = cosines(embedder, QUERIES[:1], ["Ladders =How to paint one"]).item()
    assert float(hit["score"]) == pytest.approx(expected, abs=1e-5)
    assert not hit["document_body"].startswith("=")
    with pytest.raises(InputError, match="exists"):
        roberta_jax.search(embedder, queries, corpus, out=out)


def test_what_a_search_cannot_use_is_refused(embedder, reranker, torch_folder):
    for options, named in (
        ({"corpus": [{"text": "a", "body": "b"}]}, "data.corpus_columns"),
        ({"corpus": [{"sku": "a", "description": "b"}]}, "data.corpus_columns"),
        ({"corpus": ["", " "]}, "no row has a text"),
        ({"candidates": 20}, "--rerank"),
        ({"rerank": reranker, "candidates": 3}, "too few"),
        ({"rerank": torch_folder}, "a reranker gives one number"),
        ({"overrides": {"data.prompt": "query"}}, "no effect"),
    ):
        with pytest.raises(InputError, match=named):
            roberta_jax.search(embedder, QUERIES, **{"corpus": TEXTS} | options)
    model = roberta_jax.load(embedder)
    with pytest.raises(InputError, match="Did you mean query"):
        model.embed(TEXTS, prompt="querry")
    with pytest.raises(InputError, match="input 2"):
        model.embed(["A text.", None])


def test_a_folders_dev_split_may_be_called_validation(embedder, tmp_path):
    folder = pairs.write_beir(tmp_path, ("validation", "test", "train", "other", "more"))
    (folder / "qrels" / "test.tsv").write_text("Never read.")
    assert roberta_jax.evaluate(embedder, folder)["queries"] == 5


def test_a_tuple_is_a_pair(reranker):
    (found,) = roberta_jax.predict(reranker, [(QUERIES[0], TEXTS[0])])
    assert found["value"] == pytest.approx(logits(reranker, [(QUERIES[0], TEXTS[0])]).item(), 1e-4)


@pytest.mark.slow
def test_a_collections_scores_are_trec_evals_of_pytorchs_ranking(embedder, reranker, beir):
    import pytrec_eval

    with (beir / "qrels" / "test.tsv").open("a") as file:
        file.write("q1\tgone\t1\nnone\td1-1\t1\n")
    found = roberta_jax.evaluate(embedder, beir, rerank=reranker, candidates=120, split="test")
    queries, documents = (
        {
            x["_id"]: f"{x.get('title', '')} {x['text']}".strip()
            for x in support.read_json_lines(path)
        }
        for path in (beir / "queries.jsonl", beir / "corpus.jsonl")
    )
    grades = {f"q{at}": {f"d{at}-{x}": x for x in range(3)} for at in range(1, 24, 2)}
    grades["q1"]["gone"] = 1
    asked, texts = [queries[x] for x in grades], [*documents.values()]
    judge = pytrec_eval.RelevanceEvaluator(grades, {"ndcg_cut_10", "recall_100"})
    for ours, table in (
        (found["before_reranking"], cosines(embedder, asked, texts)),
        (found, [logits(reranker, [(query, x) for x in texts]) for query in asked]),
    ):
        scored = (dict(zip(documents, own.tolist(), strict=True)) for own in table)
        by_query = judge.evaluate(dict(zip(grades, scored, strict=True))).values()
        for name, theirs in (("ndcg_at_10", "ndcg_cut_10"), ("recall_at_100", "recall_100")):
            assert ours[name] == pytest.approx(np.mean([x[theirs] for x in by_query]), abs=1e-6)
    assert (found["queries"], found["unjudged_queries"]) == (12, 12)
    assert [x.partition(":")[0] for x in found["remarks"]] == [
        f"Judgements of an unknown {x}" for x in ("query", "document")
    ]


def test_pairs_name_their_documents_by_text_or_by_id(embedder):
    corpus = [{"id": 10 + at, "text": text} for at, text in enumerate(TEXTS)]
    ranks = [1 + sum(own > own[at]) for at, own in enumerate(cosines(embedder, QUERIES, TEXTS))]
    for positives, documents in ((TEXTS, corpus), ([10, 11], corpus), (TEXTS, corpus[1:])):
        rows = [{"query": x, "positive": y} for x, y in zip(QUERIES, positives, strict=False)]
        found = roberta_jax.evaluate(embedder, rows, corpus=documents)
        assert found["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    with pytest.raises(InputError, match="neither the id nor the text"):
        roberta_jax.evaluate(embedder, rows, corpus=corpus[2:])
    joined = {"data.corpus_columns": "id,text"}
    assert roberta_jax.evaluate(embedder, rows, corpus=corpus, overrides=joined)["documents"] == 4


def test_a_low_score_is_no_match_and_a_query_without_one_is_left_out(embedder, reranker):
    both = [(query, text) for query in QUERIES for text in TEXTS]
    rows = [{"query": x, "passage": y, "score": 1} for x, y in both]
    rows[2]["score"], options = 5, {"overrides": {"data.min_score": 4}}
    for found, scores in (
        (
            roberta_jax.evaluate(embedder, rows, corpus=TEXTS, **options),
            cosines(embedder, QUERIES, TEXTS)[0],
        ),
        (
            roberta_jax.evaluate(reranker, rows, task="rerank", **options),
            logits(reranker, both[:4]).numpy(),
        ),
    ):
        assert (found["queries"], found["mrr"]) == (1, 1 / sum(scores >= scores[2]))


@pytest.mark.parametrize(
    ("file", "added", "named"),
    [
        ("corpus.jsonl", '{"_id": "d0-0", "text": "Again"}', "line 121: the id 'd0-0' is also at"),
        ("corpus.jsonl", '{"text": "No id"}', "line 121: this row has no `_id`"),
        ("qrels/train.tsv", "q0\td0-1\t2", "line 38: this query and document have another score"),
        ("qrels/train.tsv", "q0\td5-1\thigh", "line 38: 'score' should be a number"),
        (
            "qrels/train.tsv",
            "".join(f"q0\t{x}\t1\n" for x in range(50)),
            "line 38: there is no doc",
        ),
    ],
    ids=range(5),
)
def test_a_flawed_collection_is_refused_with_the_line(beir, file, added, named):
    with (beir / file).open("a") as content:
        content.write(added)
    with pytest.raises(InputError, match=named):
        roberta_jax.inspect("rerank", beir)


@pytest.mark.slow
def test_a_reranker_trains_on_mined_negatives_and_resumes_with_them(reranker, beir, tmp_path):
    from sentence_transformers import CrossEncoder

    start, run = shutil.copytree(reranker, tmp_path / "start"), tmp_path / "run"
    overrides = pairs.QUICK | {"train.steps": 4, "train.keep_every": 2, "train.batch_size": 132}
    roberta_jax.finetune("rerank", beir, start, run, overrides=overrides)
    assert support.timeless_log(run)[0]["step"] == 0
    mined, dev = (
        json.loads((run / "mined_negatives.json").read_text()),
        support.read_json_lines(run / "dev.jsonl"),
    )
    rows = Pairs().read(str(beir), "train", "utf-8").examples
    train = [x.texts for x in rows if x.texts[0] not in {own["text"] for own in dev}]
    negatives = [
        (query, mined["texts"][at])
        for (query, _), own in zip(train, mined["train"], strict=True)
        for at in own
    ]
    assert len(negatives) == 5 * len(train) == 110 and not {*negatives} & {x.texts for x in rows}
    targets = torch.tensor([1.0] * len(train) + [0.0] * len(negatives))
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(5.0))
    expected = loss(logits(start, train + negatives), targets).item()
    assert support.logged(run, "loss")[0] == pytest.approx(expected, abs=1e-4)

    weights = support.weights(f"{run}@4")
    (run / "checkpoints" / "4").rename(tmp_path / "last")
    shutil.rmtree(start)
    roberta_jax.finetune("rerank", beir, start, run, overrides=overrides)
    assert (support.weights(f"{run}@4") == weights).all()
    roberta_jax.export(run, tmp_path / "export")
    theirs = CrossEncoder(str(tmp_path / "export"), device="cpu").predict(train)
    assert [x["value"] for x in roberta_jax.predict(run, train)] == pytest.approx(theirs, abs=1e-5)
    assert roberta_jax.evaluate(run, beir, split="train")["seen_in_training"] == 11


@pytest.mark.slow
def test_an_embedder_mines_with_its_own_vectors(embedder, tmp_path):
    rows = [{"anchor": x["anchor"], "positive": x["positive"]} for x in pairs.rows(20)]
    overrides = pairs.QUICK | {"train.steps": 1, "data.mined_negatives": 1}
    roberta_jax.finetune("embed", rows[4:], embedder, tmp_path, dev=rows[:4], overrides=overrides)
    mined = json.loads((tmp_path / "mined_negatives.json").read_text())
    anchors, texts = zip(*(x.values() for x in rows[4:]), strict=True)
    for at, scores in enumerate(cosines(embedder, anchors, texts)):
        if (allowed := np.where(scores < 0.95 * scores[at], scores, -1)).max() > -1:
            assert [mined["texts"][x] for x in mined["train"][at]] == [texts[allowed.argmax()]]
    assert all(len(own) == 1 for own in mined["train"])


def test_an_earlier_run_goes_on_with_its_default_prompt_on_both_sides():
    head = {"kind": "embedding", "prompts": [["query", "Q: "], ["document", "D: "]]}
    for name, prompt in (("query", "Q: "), (None, "")):
        stored = {"format_version": 2, "config": {"task": "embed"}, "identity": {}}
        found = upgraded(stored | {"head": head | {"prompt_name": name}})["head"]
        assert found["prompts"] == [["query", prompt], ["document", prompt]]
