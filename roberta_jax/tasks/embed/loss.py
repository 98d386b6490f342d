"""The contrastive loss: each anchor has to pick its positive from the other texts of the batch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from roberta_jax.model.heads.embedding import unit_length

# So many anchors are compared at a time, which keeps memory from growing with the batch's square.
ANCHORS_AT_ONCE = 256


def contrastive_loss(
    vectors: Float[Array, "pair column size"],
    texts: Int[Array, "pair column"],
    temperature: float,
) -> Float[Array, ""]:
    """Summed over the anchors, which are column 0. Column 1 has their positives.

    `texts` has one number for equal texts, from 1, and 0 where there is none.
    """
    vectors = unit_length(vectors)
    candidates = vectors[:, 1:].reshape(-1, vectors.shape[-1])

    @jax.checkpoint
    def loss_of(pair: Int[Array, ""]) -> Float[Array, ""]:
        own = pair * (texts.shape[1] - 1)
        logits = jnp.dot(candidates, vectors[pair, 0], precision="highest") / temperature
        counts = _negatives_of(texts[pair, 0], texts).ravel().at[own].set(True)
        return jax.nn.logsumexp(logits, where=counts) - logits[own]

    losses = jax.lax.map(loss_of, jnp.arange(len(texts)), batch_size=ANCHORS_AT_ONCE)
    return jnp.sum(losses, where=texts[:, 0] > 0)


def _negatives_of(
    anchor: Int[Array, ""], texts: Int[Array, "pair column"]
) -> Bool[Array, "pair candidate"]:
    """Not the anchor's own text, nor any that the batch pairs with it, in either order."""
    pairs = texts[:, :2]
    paired = jnp.where((pairs == anchor).any(axis=1, keepdims=True), pairs, 0)
    is_negative = jnp.ones(texts.size + 1, bool).at[0].set(False).at[paired].set(False)
    return is_negative[texts[:, 1:]]
