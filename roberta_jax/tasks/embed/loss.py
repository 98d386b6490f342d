"""The contrastive loss: each anchor has to pick its positive from the other texts of the batch."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from roberta_jax.model.axes import BATCH, automatic, split_by_row
from roberta_jax.model.heads.embedding import unit_length

# A device compares so many anchors at a time, so that it never holds all the similarities.
ANCHORS_AT_ONCE = 256


def contrastive_loss(
    vectors: Float[Array, "pair column size"],
    texts: Int[Array, "pair column"],
    temperature: float,
    similarity: str = "cosine",
) -> Float[Array, ""]:
    """Summed over the anchors, which are column 0. Column 1 has their positives.

    `texts` has one number for equal texts, from 1, and 0 where there is none.
    """
    vectors, pairs = unit_length(vectors) if similarity == "cosine" else vectors, texts[:, :2]
    candidates, candidate_texts = (
        vectors[:, 1:].reshape(-1, vectors.shape[-1]),
        texts[:, 1:].ravel(),
    )
    is_joined = _joined_with(candidate_texts, pairs)

    @jax.checkpoint
    def loss_of(block: tuple[Array, Array, Array]) -> Float[Array, ""]:
        anchors, anchor_texts, positives = map(split_by_row, block)
        logits = _similarities(similarity, anchors, candidates) / temperature
        is_positive = jnp.arange(len(candidates)) == positives[:, None]
        is_negative = (candidate_texts != anchor_texts[:, None]) & (candidate_texts > 0)
        is_negative &= ~is_joined(anchor_texts)
        totals = jax.nn.logsumexp(logits, axis=1, where=is_positive | is_negative)
        return jnp.sum(totals - logits.sum(1, where=is_positive), where=anchor_texts > 0)

    positives = jnp.arange(len(texts)) * (texts.shape[1] - 1)
    blocks = tuple(map(_in_blocks, (vectors[:, 0], texts[:, 0], positives)))
    return jax.lax.map(loss_of, blocks).sum()


def _similarities(
    kind: str, anchors: Float[Array, "anchor size"], candidates: Float[Array, "candidate size"]
) -> Float[Array, "anchor candidate"]:
    if kind == "manhattan":
        return -jnp.abs(anchors[:, None] - candidates).sum(-1)
    products = jnp.dot(anchors, candidates.T, precision="highest")
    if kind != "euclidean":
        return products
    squares = jnp.square(anchors).sum(-1, keepdims=True) + jnp.square(candidates).sum(-1)
    return -jnp.sqrt(jnp.maximum(squares - 2 * products, 1e-12))


def _joined_with(
    candidates: Int[Array, "candidate"], pairs: Int[Array, "pair 2"]
) -> Callable[[Int[Array, "anchor"]], Bool[Array, "anchor candidate"]]:
    """Tells whether any pair joins an anchor with a candidate, in either order.

    Sorting puts each text's partners side by side, so a running count finds the anchor among them.
    """
    texts, partners = jax.lax.sort_key_val(pairs.ravel(), pairs[:, ::-1].ravel())
    first, end = (jnp.searchsorted(texts, candidates, side) for side in ("left", "right"))

    def is_joined(anchors: Int[Array, "anchor"]) -> Bool[Array, "anchor candidate"]:
        counts = jnp.cumulative_sum(partners == anchors[:, None], axis=1, include_initial=True)
        return counts[:, end] > counts[:, first]

    return is_joined


def _in_blocks(by_anchor: Array) -> Array:
    """Each block divides evenly among the devices. Zeros fill the last."""
    sizes = jax.sharding.get_abstract_mesh().shape
    devices = math.prod(sizes[axis] for axis in automatic(*BATCH))
    block = devices * min(ANCHORS_AT_ONCE, math.ceil(len(by_anchor) / devices))
    filler = [(0, -len(by_anchor) % block), *[(0, 0)] * (by_anchor.ndim - 1)]
    return jnp.pad(by_anchor, filler).reshape(-1, block, *by_anchor.shape[1:])
