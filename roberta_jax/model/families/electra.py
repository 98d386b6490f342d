"""ELECTRA: BERT without a pooler, whose embeddings may be narrower than its layers."""

import dataclasses

from flax import nnx

from roberta_jax.model.arrays import Hidden, Tokens
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.families.post_norm import PostNorm
from roberta_jax.model.families.roberta_encoder import Encoder
from roberta_jax.model.layers import Dense


class WideningEncoder(Encoder):
    def __init__(self, architecture: "Electra", compute: Compute, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, compute, rngs)
        self.widen = Dense(architecture.embedding_size, architecture.hidden_size, rngs)

    def embed(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey, offsets: Hidden | None
    ) -> Hidden:
        narrow = super().embed(input_ids, example_ids, key, offsets)
        return self.widen(narrow).astype(narrow.dtype)


@dataclasses.dataclass(frozen=True)
class Electra(PostNorm):
    segments: int = 2
    embedding_size: int = 128

    title, transformers_class = "ELECTRA", "Electra"
    model_types = ("electra",)
    tensor_prefix = "electra"
    summary_activation = "gelu"
    config_keys = {
        **PostNorm.config_keys,
        "hidden_size": ("hidden_size", 256),
        "heads": ("num_attention_heads", 4),
        "feed_forward_size": ("intermediate_size", 1024),
        "segments": ("type_vocab_size", 2),
        "embedding_size": ("embedding_size", 128),
    }
    fixed_keys = {
        **PostNorm.fixed_keys,
        "summary_type": "first",
        "summary_use_proj": True,
        "summary_activation": "gelu",
        "summary_proj_to_labels": False,
    }
    idle_keys = (*PostNorm.idle_keys, "summary_first_dropout", "summary_last_dropout")
    encoder_names = {**PostNorm.encoder_names, "encoder/widen": "{base}.embeddings_project"}
    head_names = {
        # Only a generator has this head.
        "mlm": {
            "head/dense": "generator_predictions.dense",
            "head/norm": "generator_predictions.LayerNorm",
            "head": "generator_lm_head",
        },
        "choice": {"head/dense": "sequence_summary.summary", "head/output": "classifier"},
    }
    tied_tensors = {"generator_lm_head.weight": "electra.embeddings.word_embeddings.weight"}

    @property
    def word_size(self) -> int:
        return self.embedding_size

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        is_narrow = self.embedding_size != self.hidden_size
        return (WideningEncoder if is_narrow else Encoder)(self, compute, rngs)
