"""Does the tf.data stream run on this host, and mask as it should?"""

import collections
import math
import time

import numpy as np

from roberta_jax.checks.verdict import Verdict
from roberta_jax.corpus.stream import Stream

# Far more batches than the stream makes ahead.
BATCHES, ROWS = 128, 256


def check_stream(stream: Stream) -> Verdict:
    """The figure is this host's tokens a second."""
    rows = np.arange(ROWS)
    batches = stream.batches(range(BATCHES + 1), ROWS, rows)
    next(batches)
    started = time.perf_counter()
    (last,) = collections.deque(batches, maxlen=1)
    seconds = time.perf_counter() - started
    (resumed,) = stream.batches(range(BATCHES, BATCHES + 1), ROWS, rows)
    speed = BATCHES * int(last["example_ids"].sum()) / seconds
    if any(not np.array_equal(last[name], resumed[name]) for name in last):
        return Verdict(False, speed, "A stream that is resumed gives other rows or masks.")
    tokenizer, rate = stream.masker.tokenizer, stream.masker.rate
    text = last["input_ids"].copy()
    np.put_along_axis(text, last["positions"], last["targets"], axis=1)
    ordinary = np.sum(~np.isin(text, tokenizer.special_ids))
    share = last["is_real"].sum() / ordinary
    # Rounding the count of masks in each row is what makes the share vary.
    if abs(share - rate) > 0.1 * rate + 4 * math.sqrt(ROWS) / ordinary:
        return Verdict(False, speed, f"{share:.1%} of the tokens are masked, not {rate:.1%}.")
    return Verdict(True, speed, f"{share:.1%} of the tokens are masked, at {speed:,.0f} tokens/s.")
