"""What a head is. Each kind is one subclass, which owns all that is particular to it."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from flax import nnx

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.compute import Compute

if TYPE_CHECKING:
    from roberta_jax.model.heads.embedding import Embedding

# What `predict` prints for one example.
Prediction = dict[str, Any]


class Vote(NamedTuple):
    """One ensemble member's outputs for an example, and how that member would read them."""

    outputs: Any
    decode: Callable[[Any], Prediction]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Head(abc.ABC):
    """Its fields are stored with a run, so each is text, a number, or a tuple of those."""

    labels: tuple[str, ...] = ()

    # Its name in a run folder and in messages; by default, the class's.
    kind: ClassVar[str]
    # The end of its class's name in Transformers. A head without one cannot be exported.
    transformers_class: ClassVar[str | None] = None
    # Transformers' name for each of its modules. `{base}` is the encoder's prefix.
    tensor_names: ClassVar[Mapping[str, str]] = {}
    # The hub's name for what it does.
    pipeline: ClassVar[str] = "other"
    # The library that loads its export.
    library: ClassVar[str] = "transformers"
    # Without weights that Transformers has a place for, it is exported as a bare encoder.
    has_weights: ClassVar[bool] = True
    # Whether its output layer is the encoder's table of word embeddings.
    ties_word_embeddings: ClassVar[bool] = False
    # The task for a model with this head that was not trained here.
    default_task: ClassVar[str]
    is_finetuned: ClassVar[bool] = True
    # Whether `combine` needs every member to have read the same tokens.
    combines_tokens: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.kind = vars(cls).get("kind", cls.__name__)

    @property
    def default_settings(self) -> Mapping[str, Any]:
        """Those of `default_task` that differ for this head."""
        return {}

    @property
    def text_vectors(self) -> "Embedding | None":
        """How it pools a text into one vector; None if it answers with anything else."""
        return None

    @abc.abstractmethod
    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        """The whole model, with `architecture.encoder(compute, rngs)` as its `encoder`."""

    def blueprint(self, architecture: Architecture, compute: Compute) -> Blueprint:
        return Blueprint.of(lambda rngs: self.module(architecture, compute, rngs))

    def read_share(self, architecture: Architecture, length: float) -> float:
        """Of an example's tokens, those whose hidden states it asks the encoder for."""
        return 1.0

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind, **dataclasses.asdict(self)}

    def as_evaluated(self, read_evaluation: Callable[[], Mapping[str, Any]]) -> Self:
        """This head with whatever was chosen on the dev set for one checkpoint of its run."""
        return self

    def cells(self, prediction: Prediction) -> dict[str, Any]:
        """What a sheet shows of a prediction."""
        return prediction

    # Starting from another model.

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters | None:
        """Which of the old head's `parts` this one starts from; None if it starts afresh."""
        return parts if (old, old_task) == (self, task) else None

    def start_remark(self, source: str) -> str | None:
        """What a run says on starting from that model, in place of what became of its head."""
        return None

    def grown(self, parts: Parameters, grow: Callable[[Any], Any]) -> Parameters:
        """For added vocabulary: `grow` lengthens an array that has an entry for each token."""
        return parts

    # Transformers.

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self | None:
        """The head of someone else's model of `transformers_class`; None if it is not this kind."""
        return None

    def as_exported(self, read_max_length: Callable[[], int]) -> Self:
        """This head with what its export has to say of the length at which `predict` cuts texts."""
        return self

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        """The parameters to export, and what config.json says of this head."""
        return parameters, label_config(self.labels) if self.labels else {}

    def export_remark(self, evaluation: Mapping[str, Any]) -> str | None:
        """What `to_transformers` leaves out, for the user."""
        return None

    def export_scores(self, evaluation: Mapping[str, Any]) -> dict[str, Any] | None:
        """The export's part of a run's evaluation, if it scores otherwise than the run."""
        return None

    # Ensembles.

    def check_ensemble(self, other: Self, same_tokens: bool, names: str) -> None:
        """`names` is the two models' names, for the message."""
        if not (same_tokens and other == self):
            raise InputError(f"To answer together, {names} need one tokenizer and equal heads.")

    def combine(self, votes: Sequence[Vote]) -> Prediction:
        """The first vote is that of this head's own model."""
        outputs = (vote.outputs for vote in votes)
        return votes[0].decode(jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *outputs))


def label_config(labels: Sequence[str]) -> TransformersConfig:
    names = dict(enumerate(labels))
    return {"id2label": names, "label2id": {label: number for number, label in names.items()}}


def reordered(by_label: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """The last axis for other labels. One that it lacks gets the mean of all."""
    order = [old.index(label) if label in old else len(old) for label in new]
    return np.concatenate([by_label, by_label.mean(-1, keepdims=True)], -1)[..., order]
