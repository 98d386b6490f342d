"""Compare an ONNX file with the model that it was exported from."""

import jax
import numpy as np
from numpy.typing import NDArray

from roberta_jax.batching.encoded import Encoded, Fields
from roberta_jax.batching.packing import fill_batch
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import RunError
from roberta_jax.inference.onnx_heads import Run, Signature
from roberta_jax.model.compute import Compute
from roberta_jax.model.heads.head import Head

# As a share of the largest output, if that exceeds 1. Rounding stays far below this.
TOLERANCE = 1e-3
# The lengths of each batch's rows. The last is beyond any family's window and buckets.
_BATCHES = ((23, 9, 16, 8, 23), (520,))


def check_against(source: StoredModel, head: Head, signature: Signature, run: Run) -> float:
    """Returns the largest difference. `head` is that of `source`, as it was exported."""
    blueprint = signature.head.blueprint(source.architecture, Compute(unroll=False))
    parameters, _ = head.to_transformers(source.parameters)
    differences = []
    for lengths in _BATCHES:
        input_ids, example_ids = _random_rows(source, lengths)
        arguments = (input_ids, example_ids, *signature.further_arguments(example_ids))
        own = jax.jit(lambda weights, given=arguments: blueprint.bind(weights)(*given))(parameters)
        pairs = zip(*map(jax.tree.leaves, (own, signature.call(run, *arguments))), strict=True)
        for expected, found in jax.device_get([*pairs]):
            if expected.shape[:2] == example_ids.shape:
                expected, found = expected[example_ids > 0], found[example_ids > 0]
            differences.append(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    if not (largest := float(np.max(differences))) <= TOLERANCE:
        raise RunError(
            f"The ONNX file's outputs differ from those of {source.name} by {largest:.2g}, so "
            "nothing was exported. Try other versions of torch and transformers."
        )
    return largest


def _random_rows(source: StoredModel, lengths: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """Pairs of texts, padded as other libraries pad them."""
    tokenizer, random = source.tokenizer, np.random.default_rng(0)
    special = {tokenizer.pad, *tokenizer.frame([], [])}
    words = [token for token in range(tokenizer.vocab_size) if token not in special]
    texts = 2 if source.required_head.is_finetuned else 1
    rows = []
    for length in lengths:
        room = min(length, source.architecture.max_length) - tokenizer.framing.size(texts)
        parts = np.array_split(random.choice(words, room), texts)
        rows.append([Encoded(tokenizer.frame(*(part.tolist() for part in parts)))])
    batch = fill_batch(rows, len(rows), len(rows[0][0].ids), Fields(), slots=1)
    example_ids = batch["example_ids"]
    return np.where(example_ids > 0, batch["input_ids"], tokenizer.pad), example_ids
