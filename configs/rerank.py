"""A score for a query and a text, trained on queries and the texts that answer them."""

from ml_collections import ConfigDict

from .common import pairs_config


def get_config() -> ConfigDict:
    return pairs_config("rerank")
