"""What an encoder is. Each family is one subclass, which owns all that is particular to it."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# By their names in Transformers.
Tensors = dict[str, NDArray[np.float32]]
# The content of a config.json.
TransformersConfig = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """Its fields are stored with a run."""

    vocab_size: int
    layers: int
    hidden_size: int
    heads: int
    feed_forward_size: int
    positions: int  # Rows of the position table, or the longest row if there is none.
    norm_epsilon: float
    second_segment: tuple[int, int] | None = None  # The tokenizer's, if the model has segments.
    pooling: str = "cls"  # An example's summary: its first token, or the "mean" of all.

    # As people and Transformers' classes spell it: "RoBERTa" and "Roberta".
    title: ClassVar[str]
    transformers_class: ClassVar[str]
    # The values of `model_type` that it reads. Exports and run folders have the first.
    model_types: ClassVar[tuple[str, ...]]
    # What the encoder's tensors begin with in Transformers; `{base}` in a tensor's name.
    tensor_prefix: ClassVar[str]
    # Transformers' name for each of the encoder's modules. `{layer}` is the layer's number.
    encoder_names: ClassVar[Mapping[str, str]]
    # By the kind of head, where this family's names differ from the head's own `tensor_names`.
    # An entry holds for that head's subclasses too.
    # It includes any module of the encoder that only heads use, and that a bare model lacks.
    head_names: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    # Transformers' tensors that are the same as others, and of which a file may have either.
    tied_tensors: ClassVar[Mapping[str, str]]
    # Whether the encoder has the layers that RoBERTa's heads have before their output: for
    # an example's summary, and for each token.
    has_pooler: ClassVar[bool] = False
    has_token_transform: ClassVar[bool] = False
    # Whether Transformers' bare model has a pooler that is not kept here.
    has_unused_pooler: ClassVar[bool] = False
    # Between the two layers of a head that reads an example's summary; one of `ACTIVATIONS`.
    summary_activation: ClassVar[str] = "tanh"
    # Whether attention's scores get a term by distance, which no fused kernel can add.
    adds_to_scores: ClassVar[bool] = False
    # What takes the place of a preset's values.
    default_settings: ClassVar[Mapping[str, Any]] = {}
    # Whether tasks read up to `max_length` tokens, instead of the presets' 512.
    reads_long_texts: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def max_length(self) -> int: ...

    @property
    def stated_length(self) -> int:
        """The longest row that its config.json names."""
        return self.max_length

    @property
    def word_size(self) -> int:
        """The width of its embeddings."""
        return self.hidden_size

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def weights_per_layer(self) -> int:
        return 4 * self.hidden_size**2 + 2 * self.hidden_size * self.feed_forward_size

    def keys_per_query(self, length: float) -> float:
        """The mean over the layers."""
        return length

    def products_for_result(self, length: float) -> float:
        """A layer's multiplications for a token that only that token's own result needs."""
        return self.weights_per_layer - 2 * self.hidden_size**2 + 2 * self.hidden_size * length

    def pooled_by(self, pooling: str) -> Self:
        """For a new head. A family whose pretrained layers pool in one way keeps to that."""
        return self

    def for_tokenizer(self, tokenizer: Tokenizer) -> Self:
        """With another vocabulary, and the same layers."""
        return dataclasses.replace(self, vocab_size=tokenizer.vocab_size)

    @property
    def local_layers(self) -> int:
        return 0

    @property
    def local_window(self) -> int | None:
        """How far to each side its local layers see, if it has any."""
        return None

    @abc.abstractmethod
    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Any:
        """What heads build on: a module with the methods of RoBERTa's, and `embeddings.words`."""

    def bare_encoder(self, compute: Compute, rngs: nnx.Rngs) -> Any:
        """With the same parameters, and Transformers' `last_hidden_state` as its result."""
        return self.encoder(compute, rngs)

    @classmethod
    @abc.abstractmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        """Reads every setting that Transformers' model has, and refuses what it cannot follow."""

    @abc.abstractmethod
    def to_transformers(self, tokenizer: Tokenizer) -> TransformersConfig: ...

    def adds_mean_layer(self, model_class: str) -> bool:
        """Whether that class of Transformers needs one more layer, to pool as this does."""
        return False

    def without_mean_layer(self, tensors: Tensors) -> Self:
        """For an export to which that layer was added."""
        return self

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        """For tensors whose content, and not only name, differs from ours."""
        return tensors

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        """The inverse of `imported`."""
        return tensors

    def stored(self) -> dict[str, Any]:
        return {"family": self.model_types[0], **dataclasses.asdict(self)}
