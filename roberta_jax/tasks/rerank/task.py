"""A score for a query and a text, such that the texts that answer it score highest."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import optax

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.model.heads.reranking import Reranking
from roberta_jax.reading.data_file import mostly
from roberta_jax.reading.pairs import Pair, QueryPairs, graded
from roberta_jax.tasks.classify.text_task import check_holds_a_pair, shortened
from roberta_jax.tasks.embed.scores import score_similarities
from roberta_jax.tasks.search.negatives import Wanted
from roberta_jax.tasks.search.pair_task import PairTask, check_scores_differ
from roberta_jax.tasks.search.scores import NDCG, mean_scores, query_scores
from roberta_jax.text.class_names import same_text
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.protocols import Terms

logger = logging.getLogger(__name__)

USUAL_NEGATIVES = 5
# Without some random negatives, a reranker forgets how to turn down a plainly wrong text.
RANDOM_SHARE = 0.4
DEV_RIVALS = 20
GENTLE_RATE = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rerank(PairTask):
    reader: QueryPairs = QueryPairs()
    head: Reranking = Reranking()
    positive_weight: float = 1.0
    ranks_dev: bool = True

    fields = Fields(by_slot={"target": 0.0, "weight": 0.0})
    prediction_fields = ("value",)
    score_field = "value"

    def __post_init__(self) -> None:
        check_holds_a_pair(self.max_length)

    # Training.

    def model_keys(self, start: StoredModel | None, architecture: Architecture) -> dict[str, Any]:
        own = start.reranking.default_settings if start and start.can_rerank else {}
        return super().model_keys(start, architecture) | dict(own)

    def starting_from(self, start: StoredModel | None, batch_size: int) -> Self:
        if not (start and start.can_rerank):
            return self
        head = dataclasses.replace(start.reranking, value_range=self.head.value_range)
        return dataclasses.replace(self, head=head, is_skilled=True)

    @property
    def rate_share(self) -> float:
        return GENTLE_RATE if self.is_skilled else 1.0

    def belong_together(self, pair: Pair) -> bool:
        return self._target(pair) > 0.5

    def _target(self, pair: Pair) -> float:
        if pair.score is None:
            return 1.0
        return pair.score if self.min_score is None else float(pair.score >= self.min_score)

    def wanted_negatives(self, train: Sequence[Pair]) -> Wanted:
        if (count := self.mined_negatives) is None:
            has_own = train[0].score is not None or mostly(len(x.texts) > 2 for x in train)
            count = 0 if has_own else USUAL_NEGATIVES
        at_random = int(RANDOM_SHARE * count)
        return Wanted(count - at_random, at_random)

    def wanted_rivals(self, train: Sequence[Pair], dev: Sequence[Pair]) -> Wanted:
        has_own = dev[0].score is not None or mostly(len(x.texts) > 2 for x in dev)
        return Wanted(0 if has_own else DEV_RIVALS, are_rivals=True)

    def fitted_to(self, train: Sequence[Pair], dev: Sequence[Pair]) -> Self:
        self._check_has_scores_to_choose_by(train[0])
        check_scores_differ(dev)
        for pair in train:
            if not 0 <= self._target(pair) <= 1:
                raise InputError(
                    f"{pair.where}: the score {pair.score:g} is not from 0 to 1. Set "
                    "data.min_score to the lowest score of a text that answers its query."
                )
        targets = [x.score for x in self._single_texts(train)]
        if not any(targets):
            raise InputError(f"{train[-1].where}: the data ends without a pair that matches.")
        if len(set(targets)) == 1 and not self.wanted_negatives(train).hard:
            raise InputError(
                f"{train[-1].where}: the data ends without a text that does not match its query. "
                "Add negatives, or set data.mined_negatives."
            )
        # Soft targets are numbers to be met, which a weight would shift.
        balance = targets.count(0) / targets.count(1) if set(targets) == {0, 1} else 1
        return dataclasses.replace(self.judged_on(dev), positive_weight=max(1.0, balance))

    def judged_on(self, dev: Sequence[Pair]) -> Self:
        ranks = dev[0].score is None or _can_be_ranked(graded(dev, self.min_score))
        return dataclasses.replace(self, ranks_dev=ranks)

    def _single_texts(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Each text with its query, and with its target as the score."""
        return [
            Pair((pair.texts[0], text), 0.0 if at else self._target(pair), pair.id, pair.where)
            for pair in pairs
            for at, text in enumerate(pair.texts[1:])
        ]

    def training_units(
        self, examples: Sequence[Pair], tokenizer: Tokenizer, augmenting: bool
    ) -> Sequence[Pair]:
        units = self._single_texts(examples)
        logger.info(f"Training on {len(units):,} texts, each with its query.")
        return units

    def encode(self, examples: Sequence[Pair], tokenizer: Tokenizer) -> list[list[Encoded]]:
        texts = [text for x in examples for text in (self.head.prompt + x.texts[0], *x.texts[1:])]
        ids = iter(self._ids(texts, tokenizer, self.head.lower_case))
        room, encoded = self.max_length - tokenizer.framing.size(2), []
        for example in examples:
            query, *candidates = (next(ids) for _ in example.texts)
            weight = self.positive_weight if example.score == 1 else 1.0
            targets = {"target": example.score or 0.0, "weight": weight}
            sequences = []
            for candidate in candidates:
                kept = shortened([query, candidate], room)
                cut = len(query) + len(candidate) - sum(map(len, kept))
                sequences.append(Encoded(tokenizer.frame(*kept), targets, cut=cut))
            encoded.append(sequences)
        return encoded

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        return Outputs(
            by_slot=model(batch["input_ids"], batch["example_ids"], batch["starts"], key)
        )

    def weights(self, batch: Batch) -> Terms:
        return {"relevance": batch["is_real"].sum()}

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        logits = self.outputs(model, batch, key).by_slot[..., 0]
        losses = optax.sigmoid_binary_cross_entropy(logits, batch["target"])
        return {"relevance": jnp.sum(losses * batch["weight"])}

    # Predictions and scores.

    def decode(self, example: Pair, sequences: list[Encoded], outputs: list[Outputs]) -> Prediction:
        first, *others = (self.head.answer(output.by_slot)["value"] for output in outputs)
        return {"value": first, **({"negative_values": others} if others else {})}

    @property
    def metric(self) -> str:
        return NDCG if self.ranks_dev else "spearman"

    def check_scorable(self, examples: Sequence[Pair], tokenizer: Tokenizer) -> None:
        check_scores_differ(examples)
        if not _can_be_ranked(graded(examples, self.min_score)) and examples[0].score is None:
            raise InputError(
                f"{examples[0].where}: these pairs have no negatives or scores, so there is "
                "nothing to rank. Give a BEIR folder, or for `evaluate` the texts to search with "
                "--corpus."
            )

    def score(self, examples: Sequence[Pair], predictions: Sequence[Prediction]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        if _can_be_ranked(pairs := graded(examples, self.min_score)) or pairs[0].score is None:
            scores |= _ranking_scores(pairs, predictions)
        if examples[0].score is not None:
            scores |= score_similarities(examples, [x["value"] for x in predictions])
        return scores


def _grades(pairs: Sequence[Pair]) -> dict[str, dict[str, float]]:
    """By query and text. One pair's negative may be another's positive, and then it is relevant."""
    grades = collections.defaultdict[str, dict[str, float]](dict)
    for pair in pairs:
        query, text, *negatives = map(same_text, pair.texts)
        own = grades[query]
        own[text] = max(own.get(text, 0), 1 if pair.score is None else pair.score)
        own.update({negative: 0 for negative in negatives if negative not in own})
    return grades


def _can_be_ranked(pairs: Sequence[Pair]) -> bool:
    """Whether most queries that have an answer also have a worse text."""
    answered = [set(own.values()) for own in _grades(pairs).values() if any(own.values())]
    return mostly(len(grades) > 1 for grades in answered)


def _ranking_scores(pairs: Sequence[Pair], predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Each query ranks its own texts. Of equal values the worse text wins, or a model that gives
    one value for all would look perfect."""
    values: dict[tuple[str, str], float] = {}
    for pair, prediction in zip(pairs, predictions, strict=True):
        query, *texts = map(same_text, pair.texts)
        own = prediction["value"], *prediction.get("negative_values", ())
        values |= {(query, text): value for text, value in zip(texts, own, strict=True)}
    by_query = [
        query_scores(sorted(grades, key=lambda x: (-values[query, x], grades[x])), grades)
        for query, grades in _grades(pairs).items()
        if any(grades.values())
    ]
    scores = mean_scores([{name: own[name] for name in (NDCG, "mrr")} for own in by_query])
    return scores | {"queries": len(by_query)}
