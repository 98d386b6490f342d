"""Tokenize a corpus once, for any number of runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.corpus.order import Order
from roberta_jax.corpus.prepare import describe_corpus, prepare_corpus
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.sources import RawText, as_sources
from roberta_jax.corpus.stream import Stream
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.runs.pretraining import masked_lm_task
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.mlm.corpora import check_words_exist
from roberta_jax.text.readers.documents import READING_KEYS

_KEYS = [
    f"data.{key}" for key in (*READING_KEYS, "format", "max_length", "mask_rate", "whole_word")
]


def prepare(
    text: PathLike | Sequence[PathLike],
    tokenizer: PathLike,
    out: PathLike,
    *,
    show: int = 0,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Write a prepared corpus to `out`, and return its size and its first `show` masked rows."""
    settings = resolve_settings("pretrain:base", overrides)
    refuse_keys([key for key in settings.given if key not in _KEYS], "prepare")
    task, folder = masked_lm_task(settings), as_path(out)
    row_format, masker = task.row_format, task.masker(open_tokenizer(tokenizer))
    raw = RawText(as_sources(text), task.reader.reading(encoding))
    raw.check_apart_from(folder, ["corpus.json", "shards/00000.json"])
    corpus = prepare_corpus(raw, masker.tokenizer, folder)
    describe_corpus(corpus)
    check_words_exist(corpus, masker)
    reader = RowReader(corpus, corpus.row_index(row_format, folder), row_format)
    summary = {
        "out": str(folder),
        "documents": corpus.manifest.documents,
        "tokens": sum(corpus.manifest.shard_tokens),
        "unknown_tokens": corpus.manifest.unknown_tokens,
        "validation_tokens": corpus.manifest.validation_tokens,
        "rows": reader.rows,
    }
    if show > 0:
        stream = Stream([reader], Order([reader.rows], [1], 0), masker, task.max_length, seed=0)
        summary["preview"] = _preview(stream, show)
    return summary


def _preview(stream: Stream, count: int) -> list[dict[str, str]]:
    batch, decode = stream.rows(np.arange(count)), stream.masker.tokenizer.decode
    original = batch["input_ids"].copy()
    np.put_along_axis(original, batch["positions"], batch["targets"], axis=1)
    return [
        {"text": decode(text[real].tolist()), "masked": decode(masked[real].tolist())}
        for text, masked, real in zip(
            original, batch["input_ids"], batch["example_ids"] > 0, strict=True
        )
    ]
