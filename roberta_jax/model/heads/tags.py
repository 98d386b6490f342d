"""A tag for each token."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

from flax import nnx
from jaxtyping import Array, Float

from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.arrays import Tokens
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.heads.head import Head, label_config, reordered
from roberta_jax.model.heads.sentence import single_labels
from roberta_jax.model.layers import Dense
from roberta_jax.text.class_names import are_same_classes, same_name

_USUAL_LENGTH_KEY = "usual_text_characters"
_SPACES_KEY = "spaces_given_words"


class Tagger(nnx.Module):
    def __init__(
        self, architecture: Architecture, tags: int, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = architecture.encoder(compute, rngs)
        self.head = Dense(architecture.hidden_size, tags, rngs)
        self.dropout_rate = compute.dropout

    def __call__(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey = None
    ) -> Float[Array, "batch length tags"]:
        encoder_key, head_key = split_key(key, 2)
        hidden = self.encoder(input_ids, example_ids, encoder_key)
        return self.head(dropout(hidden, self.dropout_rate, head_key))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tags(Head):
    """Its `labels` are tags, such as `O` and `B-person`."""

    # In characters, the length that nine in ten of its training texts stay within; 0 if unknown.
    usual_length: int = dataclasses.field(default=0, compare=False)
    # Whether given words get a space before them even if its tokenizer would add none.
    spaces_words: bool = dataclasses.field(default=False, compare=False)

    kind = "tags"
    transformers_class = "ForTokenClassification"
    tensor_names = {"head": "classifier"}
    pipeline = "token-classification"
    default_task = "tag"

    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        """A run is planned without data, and so for the three tags of one label."""
        return Tagger(architecture, len(self.labels) or 3, compute, rngs)

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters | None:
        """Known tags keep their weights. Those of a new label start as the others' mean."""
        names, wanted = ([*map(same_name, head.labels)] for head in (old, self))
        missing = set(wanted) - set(names)
        known, own = _entity_labels(names), _entity_labels(wanted)
        is_related = are_same_classes(own, known) or are_same_classes(known, own)
        if missing and (_entity_labels(missing) & known or not is_related):
            return None
        return {"head": {x: reordered(array, names, wanted) for x, array in parts["head"].items()}}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self | None:
        if len(labels := single_labels(config)) < 2:
            return None
        # Before version 5, RoBERTa's tokenizer took split words only when told to add the space.
        is_older = str(config.get("transformers_version") or "4.").startswith(("2.", "3.", "4."))
        needed_space = is_older and config.get("model_type") == "roberta"
        return cls(
            labels=labels,
            usual_length=config.get(_USUAL_LENGTH_KEY, 0),
            spaces_words=config.get(_SPACES_KEY, needed_space),
        )

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        own = {_USUAL_LENGTH_KEY: self.usual_length, _SPACES_KEY: self.spaces_words}
        return parameters, label_config(self.labels) | own

    def export_remark(self, evaluation: Mapping[str, Any]) -> str | None:
        return (
            "In Transformers' pipeline, use aggregation_strategy='first' for WordPiece and "
            "'simple' otherwise. 'simple' may divide a word, as data.whole_words=false does here."
        )


def _entity_labels(tags: Iterable[str]) -> set[str]:
    return {tag.partition("-")[2] for tag in tags if tag != "o"}
