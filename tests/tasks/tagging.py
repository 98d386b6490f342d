"""A whole task in one config file: a new kind of head, a target for each token, and export."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from roberta_jax.configs.common import finetuning_config
from roberta_jax.extend import Dense, Encoded, Fields, Head, Outputs, Supervised, Table


class Tagger(nnx.Module):
    def __init__(self, architecture, tags, compute, rngs):
        self.encoder = architecture.encoder(compute, rngs)
        self.head = Dense(architecture.hidden_size, tags, rngs)

    def __call__(self, input_ids, example_ids, key):
        return self.head(self.encoder(input_ids, example_ids, key))


class Tags(Head):
    transformers_class = "ForTokenClassification"
    tensor_names = {"head": "classifier"}
    pipeline = "token-classification"

    def module(self, architecture, compute, rngs):
        return Tagger(architecture, len(self.labels), compute, rngs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tagging(Supervised):
    """Each word's tag is learnt at its first token."""

    reader = Table(inputs=("words",), targets=("tags",))
    head = Tags(labels=("O",))
    fields = Fields(by_token={"tag": 0, "begins_word": False})
    metric = "accuracy"

    def fitted_to(self, train, dev):
        labels = sorted({tag for row in (*train, *dev) for tag in row.items("tags")})
        return dataclasses.replace(self, head=Tags(labels=tuple(labels)))

    def encode(self, examples, tokenizer):
        return [[self._sequence(row, tokenizer)] for row in examples]

    def _sequence(self, row, tokenizer):
        words = tokenizer.encode([f" {word}" for word in row.items("words")])
        text = [token for word in words for token in word]
        kept = text[: self.max_length - tokenizer.framing.size(1)]
        ids, starts = tokenizer.frame(kept), np.cumsum([0, *map(len, words)])
        starts = starts[starts < len(kept)] + tokenizer.framing.start_after()
        tags, begins_word = np.zeros(len(ids), int), np.zeros(len(ids), bool)
        begins_word[starts] = True
        if "tags" in row.values:
            tags[starts] = [*map(self.head.labels.index, row.items("tags")[: len(starts)])]
        by_token = {"tag": tags, "begins_word": begins_word}
        return Encoded(ids, by_token=by_token, cut=len(text) - len(kept))

    def outputs(self, model, batch, key=None):
        return Outputs(by_token=model(batch["input_ids"], batch["example_ids"], key))

    def weights(self, batch):
        return {"tag": batch["begins_word"].sum()}

    def losses(self, model, batch, key):
        logits = self.outputs(model, batch, key).by_token
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["tag"])
        return {"tag": jnp.sum(losses, where=batch["begins_word"])}

    def decode(self, example, sequences, outputs):
        logits = outputs[0].by_token[sequences[0].by_token["begins_word"]]
        return {"tags": [self.head.labels[best] for best in logits.argmax(-1)]}

    def score(self, examples, predictions):
        right = words = 0
        for row, prediction in zip(examples, predictions, strict=True):
            right += sum(map(str.__eq__, row.items("tags"), prediction["tags"]))
            words += len(row.items("tags"))
        return {"accuracy": right / words}


def get_config():
    config = finetuning_config("tagging")
    config.task_class = Tagging
    return config
