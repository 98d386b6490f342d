"""The arithmetic in one training token, by formula."""

from roberta_jax.model.architecture import Architecture


def training_flops_per_token(
    architecture: Architecture, length: float, masked_share: float
) -> float:
    """Matrix products only: two operations per weight forward, and twice that backward."""
    hidden = architecture.hidden_size
    layer = architecture.weights_per_layer + 2 * hidden * architecture.keys_per_query(length)
    head = masked_share * hidden * (hidden + architecture.vocab_size)
    return 6 * (architecture.layers * layer + head)
