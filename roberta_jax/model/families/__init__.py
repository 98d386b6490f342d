"""The encoder families."""

from collections.abc import Mapping
from typing import Any

from roberta_jax.model.architecture import Architecture
from roberta_jax.model.families.roberta import Roberta

FAMILIES: tuple[type[Architecture], ...] = (Roberta,)
BY_MODEL_TYPE = {name: family for family in FAMILIES for name in family.model_types}


def stored_architecture(stored: Mapping[str, Any]) -> Architecture:
    """The inverse of `Architecture.stored`. Format version 1 had one family."""
    sizes = dict(stored)
    return BY_MODEL_TYPE[sizes.pop("family", "roberta")](**sizes)
