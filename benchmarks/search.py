"""The time and memory of exact search among random vectors, beside NumPy's product of them.

python -m benchmarks.search
"""

import argparse
import json
import time
import tracemalloc

import numpy as np

from roberta_jax.tasks.search.nearest import best_hits, by_vectors


def study(given: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    queries, documents = (
        rng.standard_normal((count, given.size), np.float32)
        for count in (given.queries, given.documents)
    )
    compare = by_vectors("cosine", queries, documents)
    # Memory that is written for the first time would slow the product down.
    product, rounds = np.ones((len(queries), len(documents)), np.float32), []
    for _ in range(given.rounds):
        first = time.perf_counter()
        np.matmul(queries, documents.T, out=product)
        second = time.perf_counter()
        hits = best_hits(compare, len(queries), len(documents), given.top)
        rounds.append({"product": second - first, "search": time.perf_counter() - second})
    expected = np.argsort(-product[0] / np.linalg.norm(documents, axis=1))[: given.top]
    assert {hit.position for hit in hits[0]} == {*expected}
    tracemalloc.start()
    best_hits(compare, len(queries), len(documents), given.top)
    memory = {"vectors_bytes": documents.nbytes, "more_bytes": tracemalloc.get_traced_memory()[1]}
    ratios = [round(own["search"] / own["product"], 2) for own in rounds]
    print(json.dumps({"seconds": rounds, "ratios": ratios, **memory}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"queries": 1000, "documents": 1_000_000, "size": 384, "top": 100, "rounds": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    study(parser.parse_args())
