"""One vector for a text, pooled from its tokens as sentence-transformers does."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from roberta_jax.model.architecture import Architecture
from roberta_jax.model.arrays import Tokens
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction, Vote
from roberta_jax.model.heads.prompts import DOCUMENT, QUERY, Prompted
from roberta_jax.model.layers import Dense, gelu
from roberta_jax.model.positions import position_ids

POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
# By PyTorch's names.
DENSE_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": jnp.asarray,
    "Tanh": jnp.tanh,
    "Sigmoid": jax.nn.sigmoid,
    "ReLU": jax.nn.relu,
    "GELU": gelu,
    "SiLU": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(Prompted):
    """The defaults are those of a model that says nothing of pooling."""

    pooling: tuple[str, ...] = ("mean",)  # The vectors of several modes are joined.
    pools_prompt: bool = True
    # The layers after the pooling: each one's size, whether it has a bias, and its activation.
    dense: tuple[tuple[int, bool, str], ...] = ()
    normalize: bool = False
    dimensions: int | None = None  # Only so many are kept, after normalising.
    similarity: str = "cosine"
    query_length: int | None = None
    document_length: int | None = None

    kind = "embedding"
    transformers_class = "Model"
    pipeline = "sentence-similarity"
    library = "sentence-transformers"
    has_weights = False
    default_task = "embed"
    combines_tokens = False

    @property
    def text_vectors(self) -> Self:
        return self

    def side_prompt(self, side: str) -> str:
        """For queries or for documents. A model with neither has one prompt for all texts."""
        has_sides = any(map(self.prompt_for, (QUERY, DOCUMENT)))
        return self.prompt_for(side if has_sides else None)

    def side_length(self, side: str | None) -> int | None:
        return {QUERY: self.query_length, DOCUMENT: self.document_length}.get(side or "")

    def size(self, architecture: Architecture) -> int:
        whole = self.dense[-1][0] if self.dense else len(self.pooling) * architecture.hidden_size
        return min(whole, self.dimensions or whole)

    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        return Embedder(self, architecture, compute, rngs)

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters | None:
        return parts if old.dense == self.dense else None

    def start_remark(self, source: str) -> str:
        return f"Starting from the encoder of {source}, pooled by {', '.join(self.pooling)}."

    def as_exported(self, read_max_length: Callable[[], int]) -> Self:
        """sentence-transformers must cut texts at the same length to give the same vectors."""
        length = read_max_length()
        query, document = (x and min(x, length) for x in (self.query_length, self.document_length))
        return dataclasses.replace(
            self, max_length=length, query_length=query, document_length=document
        )

    def check_ensemble(self, other: Self, same_tokens: bool, names: str) -> None:
        """Any models will do, because their vectors are joined and not averaged."""

    def combine(self, votes: Sequence[Vote]) -> Prediction:
        """The cosine of two joined vectors is the mean of the members' cosines."""

        def join(*vectors: np.ndarray) -> np.ndarray:
            units = [vector / np.linalg.norm(vector) for vector in vectors]
            return np.concatenate(units) / math.sqrt(len(units))

        return votes[0].decode(jax.tree.map(join, *(vote.outputs for vote in votes)))


class Embedder(nnx.Module):
    def __init__(
        self, head: Embedding, architecture: Architecture, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = architecture.bare_encoder(compute, rngs)
        self.pooling, self.normalize = head.pooling, head.normalize
        self.dimensions, self.activations = head.dimensions, tuple(x for *_, x in head.dense)
        size = len(head.pooling) * architecture.hidden_size
        for number, (outputs, has_bias, _) in enumerate(head.dense):
            setattr(self, dense_name(number), Dense(size, outputs, rngs, has_bias))
            size = outputs

    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        is_pooled: Bool[Array, "batch length"],
        slots: int,
        key: DropoutKey = None,
    ) -> Float[Array, "batch slot size"]:
        """A slot without a text gets zeros."""
        hidden = self.encoder(input_ids, example_ids, key).astype(jnp.float32)
        inputs = hidden, jnp.where(is_pooled, example_ids, 0) - 1, position_ids(example_ids)
        pooled = [jax.vmap(functools.partial(_pool, x, slots))(*inputs) for x in self.pooling]
        vectors = jnp.concatenate(pooled, axis=-1)
        for number, activation in enumerate(self.activations):
            vectors = DENSE_ACTIVATIONS[activation](getattr(self, dense_name(number))(vectors))
        has_text = jnp.arange(slots) < example_ids.max(-1, keepdims=True)
        vectors = jnp.where(has_text[..., None], vectors, 0)
        return (unit_length(vectors) if self.normalize else vectors)[..., : self.dimensions]


def dense_name(number: int) -> str:
    return f"dense_{number}"


def unit_length(vectors: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    """Unlike a division by the norm, this has a gradient at zero."""
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-24))


def _pool(
    mode: str,
    slots: int,
    hidden: Float[Array, "length hidden"],
    slot: Int[Array, "length"],
    position: Int[Array, "length"],
) -> Float[Array, "slot hidden"]:
    """`slot` is -1 for a token that does not count."""
    if mode == "max":
        highest = jax.ops.segment_max(hidden, slot, slots)
        return jnp.where(jnp.isneginf(highest), 0, highest)
    weights = jnp.ones_like(position)
    if mode == "cls":
        weights = position == jax.ops.segment_min(position, slot, slots)[slot]
    elif mode == "lasttoken":
        weights = position == jax.ops.segment_max(position, slot, slots)[slot]
    elif mode == "weightedmean":
        weights = position + 1
    weights = weights.astype(jnp.float32)[:, None]
    total = jnp.maximum(jax.ops.segment_sum(weights, slot, slots), 1)
    divisor = jnp.sqrt(total) if mode == "mean_sqrt_len_tokens" else total
    return jax.ops.segment_sum(hidden * weights, slot, slots) / divisor
