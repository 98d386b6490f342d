"""A perfect model: its logits are the training labels."""

import numpy as np

from roberta_jax.batching.encoded import Outputs


def through_labels(task, questions, tokenizer):
    labelled = iter(task.encode(task.training_units(questions, tokenizer, False), tokenizer))
    for question, windows in zip(questions, task.encode(questions, tokenizer), strict=True):
        outputs = []
        for window in windows:
            (twin,) = next(labelled)
            assert twin.ids == window.ids and len(window.ids) <= task.max_length
            logits = np.zeros((len(window.ids), 2), np.float32)
            logits[twin.by_slot["first"], 0] = logits[twin.by_slot["last"], 1] = 9
            outputs.append(Outputs(by_token=logits))
        yield task.decode(question, windows, outputs)
