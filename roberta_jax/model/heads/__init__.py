"""The kinds of head."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.heads.choice import MultipleChoice
from roberta_jax.model.heads.classification import Classification
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.model.heads.multi_label import MultiLabel
from roberta_jax.model.heads.regression import Regression
from roberta_jax.model.heads.reranking import Reranking
from roberta_jax.model.heads.span import Span
from roberta_jax.model.heads.tags import Tags

HEADS: tuple[type[Head], ...] = (
    MaskedLM,
    Classification,
    Regression,
    MultiLabel,
    MultipleChoice,
    Span,
    Tags,
    Embedding,
    Reranking,
)
# A kind of head from the user's own config. Nothing that is stored can make one known.
OwnHead = type[Head] | None


def stored_head(stored: Mapping[str, Any], own: OwnHead = None) -> Head | None:
    """The inverse of `Head.stored`; None for an unknown kind."""
    for head in filter(None, (own, *HEADS)):
        if head.kind == stored["kind"]:
            # Format version 1 gave every head the fields of all.
            fields = {x.name: stored[x.name] for x in dataclasses.fields(head) if x.name in stored}
            return head(**{name: _with_tuples(value) for name, value in fields.items()})
    return None


def transformers_head(config: TransformersConfig, own: OwnHead = None) -> Head | None:
    """None for a bare encoder, and for a head that cannot be used here."""
    model_class = (config.get("architectures") or [""])[0]
    found = (
        head.from_transformers(config)
        for head in filter(None, (own, *HEADS))
        if head.transformers_class and model_class.endswith(head.transformers_class)
    )
    return next(filter(None, found), None)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
