"""One vector for each text, trained on pairs of texts that belong together."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from .common import pairs_config


def get_config() -> ConfigDict:
    config = pairs_config("embed")
    config.data.update(
        temperature=0.05,
        # The model's own files decide these.
        prompt=placeholder(str),
        query_prompt=placeholder(str),
        document_prompt=placeholder(str),
    )
    return config
