"""A perfect model: its logits are the training labels."""

import numpy as np

from roberta_jax.tasks.prediction import Outputs


def through_labels(task, questions):
    labelled = iter(task.encode(task.training_units(questions, augmenting=False)))
    for question, windows in zip(questions, task.encode(questions), strict=True):
        outputs = []
        for window in windows:
            (twin,) = next(labelled)
            assert twin.ids == window.ids and len(window.ids) <= task.max_length
            logits = np.zeros((len(window.ids), 2), np.float32)
            logits[twin.fields["first"], 0] = logits[twin.fields["last"], 1] = 9
            outputs.append(Outputs(by_token=logits))
        yield task.decode(question, windows, outputs)
