"""A trained model, wherever it is kept."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable
from typing import Any, Self

import jax

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.regression import Regression
from roberta_jax.model.heads.reranking import Reranking
from roberta_jax.storage import Path
from roberta_jax.text.copies import Fingerprints
from roberta_jax.text.tokenizers.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class StoredModel:
    name: str
    architecture: Architecture
    head: Head | None  # None for a bare encoder, and for a kind that is unknown here.
    tokenizer: Tokenizer
    # Takes the shapes of the arrays that the model should have.
    read: Callable[[Parameters], Parameters]
    # The settings it was trained with, by dotted key; empty if it was not trained here.
    config: dict[str, Any]
    # Fingerprints of its training data.
    trained_on: tuple[str, ...] = ()
    # The longest rows in its whole history; later positions are still random. None if unknown.
    trained_length: int | None = None
    # Reads the model that it began as, if any, and the task and data of each run since.
    read_history: Callable[[], list[dict[str, Any]]] = list
    run_folder: Path | None = None
    # Reads how these very weights scored during their run, if they were evaluated.
    read_evaluation: Callable[[], dict[str, Any]] = dict
    why_no_head: str = ""
    # Reads how the model's own files make a vector of a text; None if they do not say. This may
    # ask the hub, or refuse, so it waits until vectors are wanted.
    read_pooling: Callable[[], Embedding | None] = lambda: None
    # Reads the weights that such a vector needs beside the encoder's, given the shapes of all.
    read_dense_weights: Callable[[Parameters], Parameters] = lambda shapes: {}
    # Reads how sentence-transformers scores pairs with its head. This too may ask the hub.
    read_reranking: Callable[[], Reranking] = lambda: Reranking(activation="Identity")
    # Whether that library has saved it, as far as is known without asking the hub.
    has_module_files: bool = False
    is_marked_as_reranker: bool = False
    dev_digest: str | None = None  # Of the examples on which its run chose any thresholds.
    # Reads those of the rows that it was fine-tuned on; None where they are unknown.
    read_fingerprints: Callable[[], Fingerprints | None] = lambda: None
    # Gives the path of a file in a Hugging Face folder, or None if there is no such file.
    find_file: Callable[[str], Path | None] = lambda name: None
    is_on_hub: bool = False
    is_int8: bool = False  # Whether its int8 file was asked for.
    # The ONNX files that are open. Copies of this model share them.
    opened_graphs: dict[Any, Any] = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.tokenizer.vocab_size > self.architecture.vocab_size:
            raise InputError(
                f"{self.name}: the tokenizer has {self.tokenizer.vocab_size:,} tokens, but the "
                f"model has embeddings for {self.architecture.vocab_size:,}."
            )

    @functools.cached_property
    def parameters(self) -> Parameters:
        """Float32 NumPy arrays."""
        if self.head:
            return self.read(self.head.blueprint(self.architecture, Compute()).shapes)
        encoder = Blueprint.of(functools.partial(self.architecture.encoder, Compute()))
        return self.read({"encoder": encoder.shapes})

    @property
    def pretraining_stages(self) -> list[dict[str, Any]]:
        return [stage for stage in self.read_history() if stage.get("task") == "mlm"]

    @property
    def pretrained_on(self) -> list[str]:
        """The digests of its texts, in every stage."""
        return [digest for stage in self.pretraining_stages for digest in stage["digests"]]

    @property
    def gives_vectors(self) -> bool:
        return self.head is not None and self.head.text_vectors is not None

    def for_vectors(self, pooling: Embedding | None) -> Self:
        """Its encoder with `pooling` as the head, or with mean pooling if that is None."""
        if self.gives_vectors:
            return self
        head = pooling or Embedding()
        is_shorter = (self.trained_length or 0) < (head.max_length or 0)
        return dataclasses.replace(
            self,
            head=head,
            read=lambda shapes: {
                "encoder": self.parameters["encoder"],
                **self.read_dense_weights(shapes),
            },
            config=self._config_under(head),
            trained_length=None if is_shorter else self.trained_length,
            read_evaluation=dict,
        )

    def _config_under(self, head: Head) -> dict[str, Any]:
        """Another library may have trained an export further, so what its files say counts."""
        kept = {key: x for key, x in self.config.items() if not key.endswith("_prompt")}
        return kept and {**kept, **head.default_settings}

    @property
    def can_rerank(self) -> bool:
        """Whether it gives one number, and is not known to read single texts."""
        reads_one = len(self.config.get("data.text_columns", ())) == 1
        return isinstance(self.head, Regression) and self.head.outputs == 1 and not reads_one

    @functools.cached_property
    def reranking(self) -> Reranking:
        if isinstance(self.head, Reranking):
            return self.head
        if not (self.can_rerank and isinstance(self.head, Regression)):
            raise InputError(
                f"{self.name} is no reranker: a reranker gives one number for a pair of texts. "
                "Train one with `finetune --config rerank`."
            )
        return dataclasses.replace(self.read_reranking(), value_range=self.head.value_range)

    def for_reranking(self) -> Self:
        if (head := self.reranking) is self.head:
            return self
        return dataclasses.replace(
            self, head=head, read=lambda shapes: self.parameters, config=self._config_under(head)
        )

    def as_kind_of(self, head: Head) -> Self:
        """With a head of that kind, if sentence-transformers would find one in it."""
        if head.text_vectors and (pooling := self.read_pooling()):
            return self.for_vectors(pooling)
        return self.for_reranking() if isinstance(head, Reranking) and self.can_rerank else self

    @property
    def required_head(self) -> Head:
        self.check_own_task_is_named(is_named=self.head is not None)
        if self.head is None:
            reason = f": {self.why_no_head}" if self.why_no_head else ""
            vectors = "" if self.has_module_files else ", or get its vectors with --task embed"
            raise InputError(
                f"{self.name} has no head that can be used here{reason}. "
                f"Fine-tune it first{vectors}."
            )
        return self.head

    def check_own_task_is_named(self, is_named: bool) -> None:
        """A stored model never makes us import code, so the user has to name it."""
        if (own := self.config.get("task_class")) and not is_named:
            raise InputError(
                f"{self.name} was trained with the task class {own}. Name the config file that "
                "has it, and its head's class by the same name, with --task FILE.py."
            )

    @property
    def fingerprint(self) -> str:
        """Of the encoder's first numbers in every array; any training here changes them."""
        digest = hashlib.sha256()
        for path, array in jax.tree.leaves_with_path(self.parameters["encoder"]):
            # Format version 1 stored this digest, and read only one segment.
            rows = array[:1] if path[-1].key == "segments" else array
            digest.update(rows.ravel()[:4096].tobytes())
        return digest.hexdigest()[:16]

    @property
    def checksum(self) -> str:
        """Of every number, because other trainers may change only the last layers or the head."""
        total = 0
        for array in jax.tree.leaves(self.parameters):
            total = zlib.crc32(array.ravel(), total)
        return f"{total:08x}"
