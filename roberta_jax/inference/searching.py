"""The best texts for each query: by vectors or keywords, and then perhaps by a reranker."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Self

from roberta_jax.errors import InputError
from roberta_jax.inference.answering import Counts
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.model import Model, predictor_for
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.ranking import reranked, retrieved
from roberta_jax.inference.settings import RUNTIME_KEYS
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.tasks.search.keywords import by_keywords
from roberta_jax.tasks.search.nearest import Hit, best_hits
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

USUAL_CANDIDATES = 50


@dataclasses.dataclass(frozen=True)
class Searcher:
    retriever: Predictor | None  # None stands for BM25.
    reranker: Predictor | None
    candidates: int  # So many of a query's best texts are reranked.
    counts: Counts = dataclasses.field(default_factory=Counts)

    @classmethod
    def open(
        cls,
        model: Model | Models,
        rerank: Model | Models | None,
        candidates: int | None,
        overrides: Overrides,
        task: ConfigSource | None = None,
        int8: bool = False,
    ) -> Self:
        """The `overrides` are for `model`, except that both run on the same devices."""
        refuse_keys({"data.prompt"} & {*overrides}, "a search, which uses each side's own prompt")
        opened = predictor_for(model, task, None, int8)
        if task is not None and opened.settings.task not in ("embed", "rerank"):
            raise InputError("A search is for `embed` and `rerank`. Leave --task out.")
        first = opened.ranking().overridden(overrides)
        if candidates is not None and not (rerank or first.model.can_rerank):
            raise InputError("--candidates is the number of texts that --rerank is given.")
        if candidates is not None and candidates < 1:
            raise InputError(f"--candidates is {candidates}; it must be at least 1.")
        candidates = candidates or USUAL_CANDIDATES
        if first.model.can_rerank:
            if rerank:
                raise InputError(
                    f"{first.model.name} is a reranker itself. Name a model of vectors first."
                )
            logger.info(f"{first.model.name} is a reranker, so BM25 finds its candidates.")
            return cls(None, first, candidates)
        if not rerank:
            return cls(first, None, candidates)
        shared = {key: value for key, value in overrides.items() if key in RUNTIME_KEYS}
        second = predictor_for(rerank, None, None, int8).reranking().overridden(shared)
        _ = second.onnx  # A missing int8 file is refused before the corpus is searched.
        return cls(first, second, candidates)

    @property
    def predictors(self) -> list[Predictor]:
        """The first is that of MODEL."""
        return [x for x in (self.retriever, self.reranker) if x]

    def retrieve(self, queries: Sequence[str], texts: Sequence[str], count: int) -> list[list[Hit]]:
        count = max(count, self.candidates) if self.reranker else count
        if self.retriever:
            return retrieved(self.retriever, queries, texts, count, self.counts)
        hits = best_hits(by_keywords(queries, texts), len(queries), len(texts), count)
        # The reranker can read a small corpus whole.
        return hits if len(texts) <= self.candidates else _sharing_a_word(hits)

    def rerank(
        self, queries: Sequence[str], texts: Sequence[str], hits: Sequence[Sequence[Hit]]
    ) -> list[list[Hit]]:
        """Of the first `candidates` hits."""
        assert self.reranker
        places = [[hit.position for hit in own[: self.candidates]] for own in hits]
        return reranked(self.reranker, queries, texts, places, self.counts)


def _sharing_a_word(hits: Sequence[Sequence[Hit]]) -> list[list[Hit]]:
    """The others tie at 0, so they are merely the corpus's first texts."""
    kept = [[hit for hit in own if hit.score > 0] for own in hits]
    if unmatched := kept.count([]):
        logger.warning(
            f"{counted(unmatched, 'query has', 'queries have')} no word of the corpus, and so no "
            "hits. To search by meaning, name a model of vectors, and this one as --rerank."
        )
    return kept
