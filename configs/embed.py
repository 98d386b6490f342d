"""One vector for each text, trained on pairs of texts that belong together."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from .common import finetuning_config


def get_config() -> ConfigDict:
    config = finetuning_config("embed", batch_size=32)
    config.optimizer.clip_norm = 1.0
    config.train.best_margin = 2.0
    config.data.update(
        text_columns=(),  # Found by their usual names.
        label_column="score",
        id_column="id",
        header=placeholder(bool),
        min_score=placeholder(float),
        temperature=0.05,
    )
    return config
