"""The encoder families."""

from collections.abc import Mapping
from typing import Any

from roberta_jax.model.architecture import Architecture
from roberta_jax.model.families.bert import Bert
from roberta_jax.model.families.deberta import Deberta
from roberta_jax.model.families.distilbert import DistilBert
from roberta_jax.model.families.electra import Electra
from roberta_jax.model.families.modernbert import ModernBert
from roberta_jax.model.families.mpnet import MpNet
from roberta_jax.model.families.roberta import Roberta

FAMILIES: tuple[type[Architecture], ...] = (
    *(Roberta, Bert, ModernBert),
    *(DistilBert, MpNet, Electra, Deberta),
)
BY_MODEL_TYPE = {name: family for family in FAMILIES for name in family.model_types}


def stored_architecture(stored: Mapping[str, Any]) -> Architecture:
    """The inverse of `Architecture.stored`. Format version 1 had one family."""
    sizes: dict[str, Any] = {
        name: tuple(x) if isinstance(x, list) else x for name, x in stored.items()
    }
    return BY_MODEL_TYPE[sizes.pop("family", "roberta")](**sizes)
