"""DistilBERT: BERT's layers under other names, without segments or a pooler."""

import dataclasses
from typing import Self

from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.families.post_norm import PostNorm
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

_LAYER_NAMES = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}
_SENTENCE_HEAD = {"head/dense": "pre_classifier", "head/output": "classifier"}


@dataclasses.dataclass(frozen=True)
class DistilBert(PostNorm):
    title, transformers_class = "DistilBERT", "DistilBert"
    model_types = ("distilbert",)
    tensor_prefix = "distilbert"
    summary_activation, drops_attended = "relu", False
    config_keys = {
        "vocab_size": ("vocab_size", 30_522),
        "layers": ("n_layers", 6),
        "hidden_size": ("dim", 768),
        "heads": ("n_heads", 12),
        "feed_forward_size": ("hidden_dim", 3072),
        "positions": ("max_position_embeddings", 512),
    }
    fixed_keys = {"activation": "gelu"}
    # A sinusoidal table of positions is stored like any other.
    idle_keys = (
        *("dropout", "attention_dropout", "qa_dropout", "seq_classif_dropout"),
        *("sinusoidal_pos_embds", "tie_weights_"),
    )
    encoder_names = {
        **PostNorm.encoder_names,
        **{
            f"encoder/layers/{ours}": "{base}.transformer.layer.{layer}." + theirs
            for ours, theirs in _LAYER_NAMES.items()
        },
    }
    head_names = {
        "mlm": {
            "head/dense": "vocab_transform",
            "head/norm": "vocab_layer_norm",
            "head": "vocab_projector",
        },
        **dict.fromkeys(("sentence", "choice"), _SENTENCE_HEAD),
    }
    tied_tensors = {"vocab_projector.weight": "distilbert.embeddings.word_embeddings.weight"}

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        read = super().from_transformers(config, tokenizer)
        for field in ("layers", "hidden_size", "heads"):  # Transformers takes BERT's keys too.
            config.one_of(PostNorm.config_keys[field][0], getattr(read, field))
        return read
