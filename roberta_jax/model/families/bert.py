"""BERT, which has two segments and a pretrained pooler."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx

from roberta_jax.model.architecture import Tensors, TransformersConfig
from roberta_jax.model.arrays import Hidden, Slots, Tokens
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.families.post_norm import PostNorm
from roberta_jax.model.families.roberta_encoder import Encoder
from roberta_jax.model.layers import Dense, untrained_matrix

_POOLER = "bert.pooler.dense"
_SENTENCE_HEAD = {"encoder/pooler/dense": _POOLER, "head/output": "classifier"}
# Transformers' classes that have no place for a pooler.
_BY_TOKEN = ("ForQuestionAnswering", "ForTokenClassification")


class Pooler(nnx.Module):
    def __init__(self, hidden: int, rngs: nnx.Rngs) -> None:
        self.dense = Dense(hidden, hidden, rngs)

    def __call__(self, first_tokens: Hidden) -> Hidden:
        return jnp.tanh(self.dense(first_tokens))


class BertEncoder(Encoder):
    def __init__(self, architecture: "Bert", compute: Compute, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, compute, rngs)
        self.pooler = Pooler(architecture.hidden_size, rngs)

    def summaries(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey, starts: Slots
    ) -> Hidden:
        return self.pooler(super().summaries(input_ids, example_ids, key, starts))


@dataclasses.dataclass(frozen=True)
class Bert(PostNorm):
    segments: int = 2

    title, transformers_class = "BERT", "Bert"
    model_types = ("bert",)
    tensor_prefix = "bert"
    config_keys = {**PostNorm.config_keys, "segments": ("type_vocab_size", 2)}
    encoder_names = {**PostNorm.encoder_names, "encoder/pooler/dense": _POOLER}
    head_names = {
        "mlm": {
            "head/dense": "cls.predictions.transform.dense",
            "head/norm": "cls.predictions.transform.LayerNorm",
            "head": "cls.predictions",
        },
        **dict.fromkeys(("sentence", "choice"), _SENTENCE_HEAD),
    }
    tied_tensors = {
        "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    }
    has_pooler = True

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> BertEncoder:
        return BertEncoder(self, compute, rngs)

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        untrained = {
            f"{_POOLER}.weight": untrained_matrix(self.hidden_size),
            f"{_POOLER}.bias": np.zeros(self.hidden_size, np.float32),
        }
        return untrained | tensors

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        """A masked language model keeps its pooler, for whoever fine-tunes it."""
        tensors = super().exported(tensors, config)
        if not config["architectures"][0].endswith(_BY_TOKEN):
            return tensors
        return {name: x for name, x in tensors.items() if not name.startswith(_POOLER)}
