"""Masked language modelling. `base` and `large` are the paper's recipes (its Table 9)."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from .common import common_config


def _size(layers: int, hidden_size: int, heads: int) -> dict[str, int]:
    return {
        "layers": layers,
        "hidden_size": hidden_size,
        "heads": heads,
        "feed_forward_size": 4 * hidden_size,
    }


_PAPER = {"steps": 500_000, "batch_size": 8192, "log_every": 100, "eval_every": 5000}

_RECIPES: dict[str, dict] = {
    # Minutes on a laptop. Short rows get a small model past its first plateau soonest.
    "tiny": {
        "model": {**_size(2, 128, 4), "dropout": 0.0, "attention_dropout": 0.0},
        "tokenizer": {"vocab_size": 4096},
        "data": {"max_length": 32},
        "train": {"steps": 6000, "batch_size": 64, "log_every": 100, "eval_every": 1000},
        "optimizer": {"learning_rate": 2e-3},
    },
    # For one GPU.
    "small": {
        "model": _size(6, 512, 8),
        "tokenizer": {"vocab_size": 32_000},
        "data": {"max_length": 128},
        "train": {"steps": 100_000, "batch_size": 256, "log_every": 100, "eval_every": 5000},
        "optimizer": {"learning_rate": 5e-4},
    },
    "base": {
        "model": _size(12, 768, 12),
        "train": _PAPER,
        "optimizer": {"learning_rate": 6e-4, "warmup": 24_000 / 500_000},
    },
    "large": {
        "model": _size(24, 1024, 16),
        "train": _PAPER,
        "optimizer": {"learning_rate": 4e-4, "warmup": 30_000 / 500_000},
    },
    # BERT-base's recipe, as the RoBERTa paper describes it.
    "bert": {
        "model": _size(12, 768, 12),
        "tokenizer": {"kind": "char-bpe", "vocab_size": 30_000},
        "data": {"format": "segment-pair", "masking": "static"},
        "train": _PAPER | {"steps": 1_000_000, "batch_size": 256},
        "optimizer": {
            "learning_rate": 1e-4,
            "warmup": 10_000 / 1_000_000,
            "beta2": 0.999,
            "clip_norm": 1.0,
            "decay_biases": False,
        },
    },
    # Adapts the model given by --init.
    "continue": {
        "train": {"epochs": 3.0, "batch_size": 32},
        "optimizer": {"learning_rate": 5e-5},
    },
}

# The fused attention kernel for GPUs has no dropout.
FAST = "-fast"
VARIANTS = (*_RECIPES, *(f"{name}{FAST}" for name in _RECIPES if name != "tiny"))


def get_config(variant: str = "base") -> ConfigDict:
    config = common_config("mlm")
    for key in ("layers", "hidden_size", "heads", "feed_forward_size"):
        config.model[key] = placeholder(int)
    config.optimizer.cooldown = placeholder(float)
    config.tokenizer.update(kind="byte-bpe", vocab_size=50_265)
    config.data.update(
        format="full-sentences",
        masking="dynamic",
        mask_rate=0.15,
        whole_word=False,
        weights=(),
        text_columns=("text",),
        documents="blank-line",
        join_lines=False,
    )
    config.update(_RECIPES[variant.removesuffix(FAST)])
    if variant.endswith(FAST):
        config.model.attention_dropout = 0.0
    return config
