"""ModernBERT, and the models that share its layers."""

import dataclasses
from typing import Any, Self

import numpy as np
from flax import nnx

from roberta_jax.model.architecture import Architecture, Tensors, TransformersConfig
from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.families.modernbert_encoder import BareEncoder, Encoder
from roberta_jax.model.layers import ACTIVATIONS, untrained_matrix
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

_TRANSFORM = {"encoder/transform/dense": "head.dense", "encoder/transform/norm": "head.norm"}
_ENCODER_NAMES = {
    "encoder/embeddings/words": "{base}.embeddings.tok_embeddings.weight",
    "encoder/embeddings/norm": "{base}.embeddings.norm",
    "encoder/layers/attention_norm": "{base}.layers.{layer}.attn_norm",
    "encoder/layers/query": "{base}.layers.{layer}.attn.Wqkv.0",
    "encoder/layers/key": "{base}.layers.{layer}.attn.Wqkv.1",
    "encoder/layers/value": "{base}.layers.{layer}.attn.Wqkv.2",
    "encoder/layers/attention_output": "{base}.layers.{layer}.attn.Wo",
    "encoder/layers/feed_forward_norm": "{base}.layers.{layer}.mlp_norm",
    "encoder/layers/expand": "{base}.layers.{layer}.mlp.Wi.0",
    "encoder/layers/gate": "{base}.layers.{layer}.mlp.Wi.1",
    "encoder/layers/contract": "{base}.layers.{layer}.mlp.Wo",
    "encoder/norm": "{base}.final_norm",
    **_TRANSFORM,
}
# Transformers joins so many matrices into one. Apart, each can be sharded by head.
_JOINED = {"attn.Wqkv": 3, "mlp.Wi": 2}
# Our layers are stacked, so the first has this too. It is never used.
_FIRST_NORM = "model.layers.0.attn_norm.weight"
# Each one's key in config.json, and Transformers' default.
_SIZES = {
    "vocab_size": ("vocab_size", 50_368),
    "layers": ("num_hidden_layers", 22),
    "hidden_size": ("hidden_size", 768),
    "heads": ("num_attention_heads", 12),
    "feed_forward_size": ("intermediate_size", 1152),
    "positions": ("max_position_embeddings", 8192),
    "norm_epsilon": ("norm_eps", 1e-5),
}
_FIXED = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False)
_ACTIVATION_KEYS = ("hidden_activation", "classifier_activation")
# Transformers' model ignores the last two.
_PASSED_OVER = (
    *("embedding_dropout", "attention_dropout", "mlp_dropout", "initializer_cutoff_factor"),
    *("deterministic_flash_attn", "reference_compile", "repad_logits_with_grad"),
    *("sparse_prediction", "sparse_pred_ignore_index", "layer_norm_eps", "position_embedding_type"),
)
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBert(Architecture):
    global_layers: tuple[int, ...]
    window: int  # The other layers see this far to each side.
    global_theta: float
    local_theta: float
    hidden_activation: str = "gelu"
    classifier_activation: str = "gelu"

    title, transformers_class = "ModernBERT", "ModernBert"
    model_types = ("modernbert",)
    tensor_prefix = "model"
    encoder_names = _ENCODER_NAMES
    head_names = {
        "mlm": _TRANSFORM | {"head": "decoder"},
        **dict.fromkeys(("span", "tags"), _TRANSFORM | {"head": "classifier"}),
        **dict.fromkeys(
            ("sentence", "choice"),
            _TRANSFORM | {"head/output": "classifier"},
        ),
    }
    tied_tensors = {"decoder.weight": "model.embeddings.tok_embeddings.weight"}
    has_pooler = has_token_transform = reads_long_texts = True
    # As it was pretrained.
    default_settings = {"model.dropout": 0.0, "model.attention_dropout": 0.0}

    @classmethod
    def sized(cls, vocab_size: int, layers: int, **sizes: Any) -> Self:
        """A new model, which is like the published ones in all but its size."""
        return cls(
            vocab_size,
            layers,
            **sizes,
            positions=8192,
            norm_epsilon=1e-5,
            global_layers=tuple(range(0, layers, 3)),
            window=64,
            global_theta=160_000.0,
            local_theta=10_000.0,
            pooling="mean",
        )

    @property
    def max_length(self) -> int:
        return self.positions

    @property
    def weights_per_layer(self) -> int:
        return 4 * self.hidden_size**2 + 3 * self.hidden_size * self.feed_forward_size

    def keys_per_query(self, length: float) -> float:
        share = len(self.global_layers) / self.layers
        return share * length + (1 - share) * min(length, 2 * self.window + 1)

    def products_for_result(self, length: float) -> float:
        """Every token attends, read or not."""
        return self.weights_per_layer - 3 * self.hidden_size**2

    @property
    def local_layers(self) -> int:
        return self.layers - len(self.global_layers)

    @property
    def local_window(self) -> int | None:
        return self.window if self.local_layers else None

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        return Encoder(self, compute, rngs)

    def bare_encoder(self, compute: Compute, rngs: nnx.Rngs) -> BareEncoder:
        return BareEncoder(self, compute, rngs)

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        config.pass_over(*_PASSED_OVER)
        for key, value in _FIXED.items():
            config.one_of(key, value)
        config.one_of("decoder_bias", True, False)  # Without one, its head counts as missing.
        sizes = {ours: config.get(*theirs) for ours, theirs in _SIZES.items()}
        config.one_of("head_dim", None, sizes["hidden_size"] // sizes["heads"])
        window = config.get("sliding_window", config.get("local_attention", 128) // 2)
        if window < 0:
            raise config.refusal("local_attention", "it should not be negative")
        return cls(
            **sizes,
            **{key: config.one_of(key, *ACTIVATIONS) for key in _ACTIVATION_KEYS},
            global_layers=_global_layers(config, sizes["layers"]),
            window=window,
            global_theta=_theta(config, _GLOBAL, "global_rope_theta", 160_000.0),
            local_theta=_theta(config, _LOCAL, "local_rope_theta", 10_000.0),
            pooling=config.one_of("classifier_pooling", "cls", "mean"),
        )

    def to_transformers(self, tokenizer: Tokenizer) -> TransformersConfig:
        """With the spellings of both Transformers 4 and 5."""
        layers = range(self.layers)
        thetas = {_GLOBAL: self.global_theta, _LOCAL: self.local_theta}
        return {
            **{theirs: getattr(self, ours) for ours, (theirs, _) in _SIZES.items()},
            **_FIXED,
            **{key: getattr(self, key) for key in _ACTIVATION_KEYS},
            "layer_types": [_GLOBAL if x in self.global_layers else _LOCAL for x in layers],
            "global_attn_every_n_layers": (*self.global_layers[1:], self.layers)[0],
            "local_attention": 2 * self.window,
            "rope_parameters": {
                kind: {"rope_type": "default", "rope_theta": x} for kind, x in thetas.items()
            },
            "global_rope_theta": self.global_theta,
            "local_rope_theta": self.local_theta,
            "classifier_pooling": self.pooling,
            "cls_token_id": tokenizer.bos,
            "sep_token_id": tokenizer.eos,
        }

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        ones = np.ones(self.hidden_size, np.float32)
        untrained = {
            "head.dense.weight": untrained_matrix(self.hidden_size),
            "head.norm.weight": ones,
        }
        tensors = untrained | tensors | {_FIRST_NORM: ones}
        for whole, parts in self._joined().items():
            if whole in tensors:
                split = np.array_split(tensors[whole], len(parts))
                tensors.update(zip(parts, split, strict=True))
        return tensors

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        tensors = {name: x for name, x in tensors.items() if name != _FIRST_NORM}
        for whole, parts in self._joined().items():
            tensors[whole] = np.concatenate([*map(tensors.pop, parts)])
        return tensors

    def _joined(self) -> dict[str, list[str]]:
        modules = {
            f"model.layers.{layer}.{name}": count
            for layer in range(self.layers)
            for name, count in _JOINED.items()
        }
        return {
            f"{module}.weight": [f"{module}.{part}.weight" for part in range(count)]
            for module, count in modules.items()
        }


def _global_layers(config: ConfigReader, layers: int) -> tuple[int, ...]:
    every = config.get("global_attn_every_n_layers", 3)
    if (kinds := config.get("layer_types", None)) is None:
        return tuple(range(0, layers, every))
    if len(kinds) != layers or not set(kinds) <= {_GLOBAL, _LOCAL}:
        raise config.refusal("layer_types", f"each of {layers} should be {_GLOBAL} or {_LOCAL}")
    return tuple(layer for layer, kind in enumerate(kinds) if kind == _GLOBAL)


def _theta(config: ConfigReader, kind: str, older_key: str, default: float) -> float:
    config.one_of("rope_scaling", None)
    rope = dict((config.get("rope_parameters", None) or {}).get(kind) or {})
    theta = rope.pop("rope_theta", config.get(older_key, default))
    if rope not in ({}, {"rope_type": "default"}):
        raise config.refusal("rope_parameters", "only the default type with a theta is supported")
    if not theta:
        raise config.refusal(older_key, "it should be a number")
    return float(theta)
