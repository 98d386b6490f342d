"""Where each token of a packed row stands within its own example."""

import jax
import jax.numpy as jnp

from roberta_jax.model.arrays import Tokens


def position_ids(example_ids: Tokens) -> Tokens:
    """From 0, wherever an example begins."""
    return jnp.arange(example_ids.shape[1]) - _starts(example_ids)


def segment_ids(input_ids: Tokens, example_ids: Tokens, separator: int, count: int) -> Tokens:
    """1 after an example's first `count` separators. Text never has that token; framing has."""
    is_separator = input_ids == separator
    earlier = jnp.cumsum(is_separator, axis=1) - is_separator
    of_other_examples = jnp.take_along_axis(earlier, _starts(example_ids), axis=1)
    return (earlier - of_other_examples >= count).astype(int)


def _starts(example_ids: Tokens) -> Tokens:
    begins = example_ids != jnp.roll(example_ids, 1, axis=1)
    return jax.lax.cummax(jnp.where(begins, jnp.arange(example_ids.shape[1]), 0), axis=1)
