"""GLUE, with the rates and batch sizes that RoBERTa's authors published for each task."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from .common import finetuning_config

_PAIR = ("sentence1", "sentence2")
# Learning rate, batch size, and the official files' text and label columns.
_TASKS = {
    "cola": (1e-5, 16, ("sentence",), "label"),
    "sst2": (1e-5, 32, ("sentence",), "label"),
    "mrpc": (1e-5, 16, ("#1 String", "#2 String"), "Quality"),
    "stsb": (2e-5, 16, _PAIR, "score"),
    "qqp": (1e-5, 32, ("question1", "question2"), "is_duplicate"),
    "mnli": (1e-5, 32, _PAIR, "gold_label"),
    "qnli": (1e-5, 32, ("question", "sentence"), "label"),
    "rte": (2e-5, 16, _PAIR, "label"),
    "wnli": (2e-5, 16, _PAIR, "label"),  # No recipe was published; this is RTE's.
    "ax": (1e-5, 32, _PAIR, "label"),  # A test set for MNLI models.
}
VARIANTS = tuple(_TASKS)


def get_config(variant: str) -> ConfigDict:
    learning_rate, batch_size, text_columns, label_column = _TASKS[variant]
    config = finetuning_config(f"glue:{variant}", epochs=10.0, batch_size=batch_size)
    config.optimizer.update(learning_rate=learning_rate, weight_decay=0.1)
    config.data.update(
        text_columns=text_columns, label_column=label_column, header=placeholder(bool)
    )
    if variant != "stsb":
        config.data.class_weights = ()
    return config
