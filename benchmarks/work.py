"""What each side of the benchmark is given, and what it hands back."""

import argparse
import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.settings import Settings

VOCAB_SIZE = 50_265


@dataclasses.dataclass(frozen=True)
class Work:
    """Both functions return only when the device has finished."""

    warm_up: Callable[[], Any]
    run: Callable[[], Any]
    tokens: int  # In one `run`, without padding.
    peak_device_bytes: Callable[[], int | None]
    flops_per_token: float | None = None
    padding: float | None = None


def pretraining_config(given: argparse.Namespace) -> Settings:
    settings = {"train.batch_size": given.rows, "data.max_length": given.length}
    return resolve_settings(given.preset, settings | _common_settings(given))


def base_config(given: argparse.Namespace) -> Settings:
    """For the size of the model that is fine-tuned or predicts."""
    return resolve_settings("pretrain:base", _common_settings(given))


def _common_settings(given: argparse.Namespace) -> dict[str, Any]:
    layers = {"model.layers": given.layers} if given.layers else {}
    return {"train.precision": given.precision, **layers}


def sentences(given: argparse.Namespace) -> list[str]:
    """Without our reader, whose imports would count in the peer's memory."""
    header, *rows = pathlib.Path(given.data, "dev.tsv").read_text().splitlines()
    first = header.split("\t").index("sentence1")
    return [text for row in rows for text in row.split("\t")[first : first + 2]]


def random_rows(config: Settings) -> dict[str, np.ndarray]:
    rng, shape = np.random.default_rng(0), (config.train.batch_size, config.data.max_length)
    slots = int(config["data.mask_rate"] * (shape[1] - 2)) + 1
    ids = rng.integers(4, config["tokenizer.vocab_size"], shape, np.int32)
    positions = rng.random(shape).argsort()[:, :slots].astype(np.int32)
    return {
        "input_ids": ids,
        "example_ids": np.ones_like(ids),
        "positions": positions,
        "targets": np.take_along_axis(ids, positions, axis=1),
        "is_real": np.ones_like(positions, bool),
    }
