"""The stored index of a corpus's training rows in one format and length."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from roberta_jax.corpus.rows import RowFormat, index_rows, unbroken_runs
from roberta_jax.corpus.shard import Sentences
from roberta_jax.errors import InputError
from roberta_jax.progress import progress
from roberta_jax.storage import Path, naming_errors, read_json, write_json


@dataclasses.dataclass
class IndexSummary:
    """Written after the index, so it also says that the index is whole."""

    rows: int = 0
    tokens: int = 0
    # With pairs: the documents that gave none.
    skipped_documents: int = 0

    @classmethod
    def read(cls, index: Path) -> "IndexSummary":
        return cls(**read_json(index.with_suffix(".json")))


def write_index(
    index: Path, shards: Iterable[Sentences], shard_count: int, row_format: RowFormat
) -> None:
    summary, paired = IndexSummary(), 0
    index.parent.mkdir(parents=True, exist_ok=True)
    with (
        naming_errors(index),
        index.open("wb") as file,
        progress("Indexing rows", shard_count) as report,
    ):
        for shard, sentences in enumerate(shards):
            records = index_rows(shard, sentences, row_format)
            file.write(records.tobytes())
            summary.rows += len(records) // row_format.records_per_row
            summary.tokens += row_format.count_tokens(records)
            if row_format.has_pairs:
                documents = int(np.sum(records["before"][::2] == 0))
                summary.skipped_documents += (
                    len([*unbroken_runs(sentences, row_format)]) - documents
                )
                paired += documents
            report(shard + 1, "shards")
    if row_format.has_pairs and paired < 2:
        raise InputError(
            f"data.format={row_format.name} needs two documents of two sentences or more, and "
            f"this corpus has {paired}. See data.documents, or choose full-sentences."
        )
    write_json(index.with_suffix(".json"), dataclasses.asdict(summary))
