"""A vector for each text, such that texts that belong together lie close."""

import dataclasses
import functools
import logging
import math
from collections.abc import Hashable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.batching.layouts import unpacked_shape
from roberta_jax.batching.shapes import Capacity, Shape
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.model.heads.head import Prediction
from roberta_jax.model.heads.prompts import DOCUMENT, QUERY
from roberta_jax.reading.pairs import Pair, Pairs
from roberta_jax.tasks.embed.groups import linked_groups
from roberta_jax.tasks.embed.loss import contrastive_loss
from roberta_jax.tasks.embed.scores import score_retrieval, score_similarities
from roberta_jax.tasks.search.nearest import similarities
from roberta_jax.tasks.search.negatives import Wanted, by_query
from roberta_jax.tasks.search.pair_task import PairTask, check_scores_differ
from roberta_jax.text.class_names import same_text
from roberta_jax.text.tokenizers.framing import LONGEST_FRAMING
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.protocols import Terms
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# Of the usual rate, for a model that already embeds.
GENTLE_RATE = 0.1
# Other documents for a collection's dev queries to rank: for each pair, and at most in all.
DEV_RIVALS, MOST_DEV_RIVALS = 20, 10_000
_SIDES = (QUERY, DOCUMENT)
_ONLY_FOR_PREDICT = (
    "data.prompt is for `predict`. Pairs take data.query_prompt and data.document_prompt."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embed(PairTask):
    """The loss compares all the vectors of a global batch; see `WholeBatchObjective`."""

    reader: Pairs = Pairs()
    head: Embedding = Embedding(normalize=True)
    temperature: float = 0.05
    prompt: str | None = None  # For single texts.
    query_prompt: str | None = None
    document_prompt: str | None = None
    # The most pairs in a batch, and texts in a pair, which give the loss its shape.
    batch_size: int = 0
    texts_per_pair: int = 2
    has_scored_dev: bool = False

    # Where in the batch a text belongs: its pair, its place in that, and a number for its wording.
    fields = Fields(by_slot={"pair": 0, "column": 0, "text": 0}, by_token={"is_pooled": False})
    typical_sequences = 2
    prediction_fields = ("embedding",)
    score_field = "similarity"
    planning_caveat = "This is for pairs without hard negatives; `plan --data` counts them."

    def __post_init__(self) -> None:
        if self.temperature < 0.005:
            raise InputError(f"data.temperature is {self.temperature:g}; the least is 0.005.")
        if self.max_length <= (framing := LONGEST_FRAMING.size(1)):
            raise InputError(f"data.max_length must be over {framing}, to hold a text.")

    # Training.

    def model_keys(self, start: StoredModel | None, architecture: Architecture) -> dict[str, Any]:
        head = self._pooling(start)
        keys = super().model_keys(start, architecture) | dict(head.default_settings)
        is_unbounded = head.similarity != "cosine" and not head.normalize
        return keys | ({"data.temperature": 1.0} if is_unbounded else {})

    def starting_from(self, start: StoredModel | None, batch_size: int) -> Self:
        """The head gets the prompts that training gives each side, for whoever uses it later."""
        if self.prompt is not None:
            raise InputError(_ONLY_FOR_PREDICT)
        task = dataclasses.replace(self, head=self._pooling(start))
        prompts = dict(task.head.prompts)
        prompts |= {x: own for x in _SIDES if (own := task._side_prompt(x)) or x in prompts}
        if "passage" in prompts and not prompts.get(DOCUMENT):
            logger.warning("Documents do not get the prompt `passage`; see data.document_prompt.")
        return dataclasses.replace(
            self,
            head=dataclasses.replace(task.head, prompts=tuple(prompts.items())),
            batch_size=batch_size,
            texts_per_pair=2 + (self.mined_negatives or 0),
            is_skilled=bool(start and start.read_pooling()),
        )

    def _pooling(self, start: StoredModel | None) -> Embedding:
        """Training goes on with the starting model's way to make vectors, if it has one."""
        return (start and start.read_pooling()) or self.head

    def split_keys(self, examples: Sequence[Pair]) -> list[tuple[Hashable, Hashable]]:
        texts, scores = zip(*super().split_keys(examples), strict=True)
        groups = [query for query, _ in texts] if examples[0].is_judged else linked_groups(texts)
        return list(zip(groups, scores, strict=True))

    def belong_together(self, pair: Pair) -> bool:
        return pair.score is None or pair.score >= (self.min_score or 0)

    def wanted_negatives(self, train: Sequence[Pair]) -> Wanted:
        return Wanted(self.mined_negatives or 0)

    def wanted_rivals(self, train: Sequence[Pair], dev: Sequence[Pair]) -> Wanted:
        if not (train[0].is_judged and dev[0].score is None):
            return Wanted()
        total = min(DEV_RIVALS * len(dev), MOST_DEV_RIVALS)
        return Wanted(at_random=math.ceil(total / len(by_query(dev))), are_rivals=True)

    def fitted_to(self, train: Sequence[Pair], dev: Sequence[Pair]) -> Self:
        self._check_scores(train[0])
        check_scores_differ(dev)
        pairs = self._matches(train)
        negatives = [len(pair.texts) - 2 for pair in pairs]
        if self.batch_size == 1 and not (all(negatives) or self.mined_negatives):
            raise InputError("train.batch_size is 1, which leaves a pair without negatives.")
        if len(pairs) < self.batch_size:
            raise InputError(
                f"{train[-1].where}: the data ends with {counted(len(pairs), 'pair')} to train "
                f"on, too few for a batch of {self.batch_size:,}. A pair's negatives are the "
                "others in its batch, so add pairs or lower train.batch_size."
            )
        texts = 2 + max(negatives, default=0)
        return dataclasses.replace(self.judged_on(dev), texts_per_pair=texts)

    def judged_on(self, dev: Sequence[Pair]) -> Self:
        return dataclasses.replace(self, has_scored_dev=dev[0].score is not None)

    def _check_scores(self, first: Pair) -> None:
        if first.score is not None and self.min_score is None:
            raise InputError(
                f"{first.where}: these pairs have a score or label, and training takes only pairs "
                "that belong together. If a higher score means a better match, set data.min_score "
                "to the lowest of those. Otherwise, as with NLI's labels, pick them yourself."
            )
        self._check_has_scores_to_choose_by(first)

    def _matches(self, pairs: Sequence[Pair]) -> list[Pair]:
        return [*filter(self.belong_together, pairs)]

    def training_units(
        self, examples: Sequence[Pair], tokenizer: Tokenizer, augmenting: bool
    ) -> Sequence[Pair]:
        pairs = self._matches(examples)
        if len(pairs) < len(examples):
            logger.info(f"Training on the {len(pairs):,} pairs that reach data.min_score.")
        if negatives := sum(len(pair.texts) - 2 for pair in pairs):
            logger.info(f"The pairs have {counted(negatives, 'hard negative')}.")
        return pairs

    @property
    def rate_share(self) -> float:
        return GENTLE_RATE if self.is_skilled else 1.0

    def largest_shape(self, batch_size: int, capacity: Capacity) -> Shape:
        return unpacked_shape(batch_size * self.texts_per_pair, self.max_length, 1, capacity)

    @property
    def sequences_per_example(self) -> int:
        return self.texts_per_pair

    def encode(self, examples: Sequence[Pair], tokenizer: Tokenizer) -> list[list[Encoded]]:
        """Training encodes a global batch in one call, so the numbers here hold throughout it."""
        readings = [self._readings(example) for example in examples]
        texts = [
            prompt + text
            for example, own in zip(examples, readings, strict=True)
            for text, (prompt, _) in zip(example.texts, own, strict=True)
        ]
        all_ids = iter(self._ids(texts, tokenizer, self.head.lower_case))
        unpooled = functools.cache(functools.partial(self._unpooled, tokenizer))
        numbers: dict[str, int] = {}
        encoded: list[list[Encoded]] = [[] for _ in examples]
        for pair, example in enumerate(examples):
            for column, text in enumerate(example.original_texts or example.texts):
                ids, (prompt, length) = next(all_ids), readings[pair][column]
                room = max(0, length - tokenizer.framing.size(1))
                framed = tokenizer.frame(ids[:room])
                number = numbers.setdefault(same_text(text), len(numbers) + 1)
                place = {"pair": pair, "column": column, "text": number}
                pooled = {"is_pooled": np.arange(len(framed)) >= unpooled(prompt)}
                cut = len(ids[room:])
                encoded[pair].append(Encoded(framed, place, pooled, cut, stands_alone=True))
        return encoded

    def _readings(self, example: Pair) -> list[tuple[str, int]]:
        """Each text's prompt, and the most tokens that it may have."""
        if len(example.texts) == 1 and not example.side:
            asked = self.prompt if example.prompt is None else example.prompt
            own = self._given_prompt(asked)
            return [(self.head.prompt_for(asked) if own is None else own, self._length(asked))]
        sides = [example.side or QUERY, *[DOCUMENT] * (len(example.texts) - 1)]
        return [(self._side_prompt(side), self._length(side)) for side in sides]

    def _given_prompt(self, side: str | None) -> str | None:
        return {QUERY: self.query_prompt, DOCUMENT: self.document_prompt}.get(side or "")

    def _side_prompt(self, side: str) -> str:
        own = self._given_prompt(side)
        return self.head.side_prompt(side) if own is None else own

    def _length(self, side: str | None) -> int:
        return min(self.head.side_length(side) or self.max_length, self.max_length)

    def _unpooled(self, tokenizer: Tokenizer, prompt: str) -> int:
        """How many of a sequence's first tokens its vector leaves out."""
        if self.head.pools_prompt or not prompt:
            return 0
        (ids,) = self._ids([prompt], tokenizer, self.head.lower_case)
        return tokenizer.framing.start_after() + len(ids)

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        return Outputs(by_slot=self.vectors(model, batch, key))

    def vectors(self, model: Any, batch: Batch, key: DropoutKey) -> Float[Array, "row slot size"]:
        slots = batch["starts"].shape[1]
        return model(batch["input_ids"], batch["example_ids"], batch["is_pooled"], slots, key)

    def weights(self, batch: Batch) -> Terms:
        return {"contrastive": jnp.sum(batch["is_real"] & (batch["column"] == 0))}

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        return self.losses_of_vectors(self.vectors(model, batch, key), batch)

    def losses_of_vectors(self, vectors: Float[Array, "*slots size"], batch: Batch) -> Terms:
        """An empty slot adds zeros to the first place."""
        shape, places = (self.batch_size, self.texts_per_pair), (batch["pair"], batch["column"])
        table = jnp.zeros((*shape, vectors.shape[-1])).at[places].add(vectors)
        texts = jnp.zeros(shape, int).at[places].add(batch["text"])
        loss = contrastive_loss(table, texts, self.temperature, self.head.similarity)
        return {"contrastive": loss}

    # Predictions and scores.

    def decode(self, example: Pair, sequences: list[Encoded], outputs: list[Outputs]) -> Prediction:
        vectors = np.stack([output.by_slot for output in outputs])
        if len(vectors) == 1:
            return {"embedding": vectors[0]}
        similarity = similarities(self.head.similarity, vectors[:1], vectors[1:2]).item()
        are_alike = similarities("cosine", vectors[:1], vectors[1:2]).item() > 0.9999
        for_ranking = {"_vectors": vectors} if example.score is None else {}
        return {"similarity": similarity, "_are_alike": are_alike, **for_ranking}

    @property
    def metric(self) -> str:
        return "spearman" if self.has_scored_dev else "mrr"

    def check_scorable(self, examples: Sequence[Pair], tokenizer: Tokenizer) -> None:
        if self.prompt is not None:
            raise InputError(_ONLY_FOR_PREDICT)
        check_scores_differ(examples)

    def score(self, examples: Sequence[Pair], predictions: Sequence[Prediction]) -> dict[str, Any]:
        if examples[0].score is None:
            vectors = [x["_vectors"] for x in predictions]
            return score_retrieval(examples, vectors, self.head.similarity)
        return score_similarities(examples, [x["similarity"] for x in predictions])

    def shortcoming(
        self, examples: Sequence[Pair], predictions: Sequence[Prediction]
    ) -> str | None:
        are_different = any(len({*map(same_text, x.texts[:2])}) == 2 for x in examples)
        if are_different and all(x["_are_alike"] for x in predictions):
            return "The model gives all texts the same vector. Try a lower optimizer.learning_rate."
        return None
