"""The keys that every preset has; docs/configuration.md explains them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def common_config(task: str) -> ConfigDict:
    return ConfigDict(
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
    config.data.update(pack=True, dev_share=placeholder(float))
    config.augment = ConfigDict(
        {"method": "none", "copies": 0, "alpha": placeholder(float), "model": ""}
    )
    return config
