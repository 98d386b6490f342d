"""The keys that every preset has; meanings.py explains them."""

import collections
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

# The `task` of every pretraining config.
PRETRAINING = "mlm"


class Config(ConfigDict):
    """Counts each key's assignments, which shows that a file has set one to the preset's value."""

    def __init__(self, values: Any = None, **options: Any) -> None:
        object.__setattr__(self, "assignments", collections.Counter[str]())
        super().__init__(**options)
        for key, value in (values or {}).items():
            self[key] = Config(value) if isinstance(value, dict) else value

    def __setitem__(self, key: str, value: Any) -> None:
        self.assignments[key] += 1
        super().__setitem__(key, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # Which assigns each key once.
        object.__setattr__(self, "assignments", state["assignments"])


def common_config(task: str) -> ConfigDict:
    return Config(
        {
            "task": task,
            "seed": 0,
            "train": {
                "steps": placeholder(int),
                "epochs": placeholder(float),
                "batch_size": 32,
                "micro_batch_size": placeholder(int),
                "precision": "auto",
                "log_every": 10,
                "eval_every": placeholder(int),
                "checkpoint_every": 0,
                "checkpoint_minutes": 15.0,
                "keep_last": 2,
                "keep_every": 0,
                "profile_steps": (),
            },
            "optimizer": {
                "learning_rate": 1e-5,
                "warmup": 0.06,
                "weight_decay": 0.01,
                "decay_biases": True,
                "beta1": 0.9,
                "beta2": 0.98,
                "epsilon": 1e-6,
                "clip_norm": 0.0,
            },
            "model": {
                "dropout": 0.1,
                "attention_dropout": 0.1,
                "remat": False,
                "fused_attention": True,
            },
            "mesh": {"fsdp": 1, "tensor": 1},
            "tokenizer": {"add": ""},
            "data": {"max_length": 512},
        }
    )


def finetuning_config(task: str, epochs: float | None = None, batch_size: int = 16) -> ConfigDict:
    """A run chooses a length and a rate that are left open, from the size of data and model."""
    config = common_config(task)
    config.optimizer.learning_rate = placeholder(float)
    config.train.update(epochs=epochs, batch_size=batch_size, keep_last=1)
    config.data.update(pack=True, dev_share=placeholder(float), allow_dev_copies=False)
    config.data.update(layout="", sheet="", unread_columns=())  # For a file that is in doubt.
    config.augment = Config(
        {"method": "none", "copies": 0, "alpha": placeholder(float), "model": ""}
    )
    return config


def pairs_config(task: str) -> ConfigDict:
    config = finetuning_config(task, batch_size=32)
    config.optimizer.clip_norm = 1.0
    config.train.best_margin = 2.0
    config.data.update(
        text_columns=(),  # Found by their usual names, as are those of a corpus.
        corpus_columns=(),
        label_column="score",
        id_column="id",
        header=placeholder(bool),
        min_score=placeholder(float),
        mined_negatives=placeholder(int),  # For each pair. The task and the data decide.
        miner="",
    )
    return config
