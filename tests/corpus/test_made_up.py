import numpy as np
import pytest

from roberta_jax.corpus.made_up import made_up_stream
from roberta_jax.corpus.masking import masked_slots
from roberta_jax.corpus.rows import FORMATS, RowFormat
from roberta_jax.tasks.mlm.objective import empty_batch


@pytest.mark.parametrize("name", FORMATS)
def test_a_made_up_corpus_gives_batches_that_the_model_takes(tmp_path, name):
    row_format = RowFormat(name, 64)
    stream = made_up_stream(tmp_path, row_format, 0.3, True, 3, vocab_size=300, shard_tokens=5000)
    batch = stream.rows(np.arange(200))
    layout = empty_batch(64, masked_slots(64, 0.3, True), row_format.has_pairs)
    assert {key: (x.dtype, x.shape[1:]) for key, x in batch.items()} == {
        key: (x.dtype, x.shape[1:]) for key, x in layout.items()
    }
    targets = batch["targets"][batch["is_real"]]
    assert targets.min() >= 5 and batch["input_ids"].max() < 300
    assert len(targets) / batch["example_ids"].sum() == pytest.approx(0.3, abs=0.04)
