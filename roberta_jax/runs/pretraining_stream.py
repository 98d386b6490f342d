"""From prepared corpora and settings to the stream and scorer of a pretraining run."""

import logging
from collections.abc import Sequence

import jax
import numpy as np

from roberta_jax.corpus.order import LANES, Order
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.row_index import IndexSummary
from roberta_jax.corpus.stream import STATIC_MASKS, Stream
from roberta_jax.runs.configured import count_steps
from roberta_jax.runs.pretraining_data import IndexedCorpus
from roberta_jax.runs.runtime import Runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import Path, in_bucket
from roberta_jax.tasks.mlm.pretraining import Pretraining
from roberta_jax.tasks.mlm.scorer import MaskedLMScorer
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def make_pretraining(
    settings: Settings,
    task: MaskedLanguageModelling,
    runtime: Runtime,
    tokenizer: Tokenizer,
    indexed: Sequence[IndexedCorpus],
    weights: Sequence[float],
) -> Pretraining:
    row_format, masker, seed = task.row_format, task.masker(tokenizer), settings.seed
    prepared = [PreparedCorpus(corpus.folder) for corpus in indexed]
    readers = [RowReader(x, y.index, row_format) for x, y in zip(prepared, indexed, strict=True)]
    rows = [reader.rows for reader in readers]
    order = Order(rows, weights or rows, seed)
    stream = Stream(readers, order, masker, task.max_length, seed, task.masking == "static")
    batch_size = _rows_per_update(settings, indexed, order)
    shape = runtime.capacity.shape_for(batch_size, task.max_length)
    runtime.describe_layout(shape)
    if filler := shape.accumulation * shape.rows - batch_size:
        waste = filler / (filler + batch_size)
        logger.warning(
            f"Each batch of {batch_size} needs {filler} filler rows ({waste:.0%} waste)."
        )
    if jax.process_count() > 1 and LANES % batch_size and any(in_bucket(x.folder) for x in indexed):
        logger.warning(f"A batch size that divides {LANES} would need far fewer bucket reads.")
    seen = count_steps(settings, sum(rows), batch_size) * batch_size
    _describe_corpora(prepared, stream, seen)
    if stream.static_masks and max(seen * order.lanes / LANES / rows) <= STATIC_MASKS:
        logger.warning(
            f"Static masks repeat after {STATIC_MASKS} passes, and this run is shorter, so it "
            "equals one with dynamic masks."
        )
    scoring = task.scoring_masker(tokenizer)
    scorer = MaskedLMScorer(runtime.scoring_model, runtime.devices, scoring, row_format, shape.rows)
    return Pretraining(prepared, stream, scorer, runtime.devices, batch_size, shape)


def _rows_per_update(settings: Settings, indexed: Sequence[IndexedCorpus], order: Order) -> int:
    """Enough for as many tokens as `train.batch_size` rows of full sentences have."""

    def mean_length(indexes: list[Path]) -> float:
        summaries = map(IndexSummary.read, indexes)
        return float(np.average([x.tokens / x.rows for x in summaries], weights=order.lanes))

    own = mean_length([corpus.index for corpus in indexed])
    full = mean_length([corpus.full_sentences_index for corpus in indexed])
    asked, name = settings.train.batch_size, settings["data.format"]
    rows = round(asked * full / own)
    if rows != asked:
        logger.info(f"{rows:,} {name} rows hold as many tokens as {asked:,} of full sentences.")
    if own < full / 2:
        logger.warning(
            f"Rows average {own:.0f} tokens, so most of a batch is padding. A lower "
            "data.max_length with a larger train.batch_size would be faster."
        )
    return rows


def _describe_corpora(prepared: Sequence[PreparedCorpus], stream: Stream, seen: int) -> None:
    for corpus, reader, lanes in zip(prepared, stream.readers, stream.order.lanes, strict=True):
        share = lanes / LANES
        mixing = f", {share:.1%} of the stream, {seen * share / reader.rows:,.2f} passes"
        logger.info(
            f"{counted(corpus.manifest.documents, 'document gives', 'documents give')} "
            f"{counted(reader.rows, 'training row')}"
            f"{mixing if len(prepared) > 1 else ''}."
        )
        if skipped := reader.summary.skipped_documents:
            logger.warning(
                f"Skipped {counted(skipped, 'document')} of one sentence: a pair takes two."
            )
