"""Made-up pairs of texts, and models with pooling files."""

import json
import random
import shutil

from tests import support

QUICK = support.EXACT | {"train.batch_size": 8, "train.log_every": 1, "train.eval_every": 0}


def rows(count, seed=0, negatives=0):
    """An anchor and its positive name the same person and thing, in other words."""
    rng = random.Random(seed)
    cases = rng.sample([(who, what) for who in support.WHO for what in support.WHAT], count)
    return [
        {
            "anchor": f"The {who} {rng.choice(support.DID)} a {what} {rng.choice(support.WHEN)}.",
            "positive": f"A {what} of the {who}",
            "negative": [support.sentence(rng) for _ in range(rng.randint(0, negatives))],
        }
        for who, what in cases
    ]


def with_pooling_files(source, folder, modules=("Normalize",), **files):
    """A copy of a model as older versions of sentence-transformers lay it out."""
    shutil.copytree(source, folder)
    (folder / "1_Pooling").mkdir()
    listed = [
        {
            "name": str(at),
            "path": f"{at}_{name}" if at else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for at, name in enumerate(("Transformer", "Pooling", *modules))
    ]
    pooling = files.get("pooling", {"pooling_mode_mean_tokens": True})
    contents = {
        "modules.json": listed,
        "1_Pooling/config.json": pooling and {"word_embedding_dimension": 32, **pooling},
        "sentence_bert_config.json": files.get("encoder", {"max_seq_length": 512}),
        "config_sentence_transformers.json": files.get("model", {}),
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_beir(folder, splits=("train", "test")):
    """A query names a person and a thing. Documents about both are relevant, in two grades."""
    rng, cases = random.Random(0), [(x, y) for x in support.WHO for y in support.WHAT[:3]]
    (folder / "qrels").mkdir(parents=True)
    queries = [
        {"_id": f"q{at}", "text": f"Which {y} has the {x}?"} for at, (x, y) in enumerate(cases)
    ]
    documents = [
        {
            "_id": f"d{at}-{grade}",
            "title": y,
            "text": f"The {x} {did} it {rng.choice(support.WHEN)}.",
        }
        for at, (x, y) in enumerate(cases)
        for grade, did in enumerate(support.DID[:5])
    ]
    support.write_json_lines(folder / "queries.jsonl", queries)
    support.write_json_lines(folder / "corpus.jsonl", documents)
    for number, split in enumerate(splits):
        own = range(number, len(cases), len(splits))
        lines = [f"q{at}\td{at}-{grade}\t{grade}\n" for at in own for grade in range(3)]
        (folder / "qrels" / f"{split}.tsv").write_text(
            "query-id\tcorpus-id\tscore\n" + "".join(lines)
        )
    return folder
