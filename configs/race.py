"""Multiple-choice reading comprehension, with the paper's recipe (its Table 10)."""

from ml_collections import ConfigDict

from .common import finetuning_config


def get_config() -> ConfigDict:
    config = finetuning_config("race", epochs=4.0, batch_size=16)
    config.optimizer.update(learning_rate=1e-5, weight_decay=0.1)
    config.model.dropout_in_head = False
    return config
