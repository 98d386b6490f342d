"""What the tasks that give one answer for a text, or for a pair of texts, have in common."""

import abc
import collections
import dataclasses
import functools
import heapq
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from roberta_jax.batching.encoded import Encoded, Outputs
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.reading.classes.examples import Labelled
from roberta_jax.reading.classes.reader import LabelledTexts
from roberta_jax.tasks.classify.classes import absent_classes, warn_of_absent
from roberta_jax.tasks.classify.linear import Linear, Vectors
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augment.augmentation import Rewrite
from roberta_jax.text.augment.methods import Method
from roberta_jax.text.class_names import same_name
from roberta_jax.text.copies import conflicts
from roberta_jax.text.tokenizers.framing import LONGEST_FRAMING
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.protocols import Terms
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# Scoring holds every prediction, which would take memory for examples times classes.
KEPT_CLASSES = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTask(Supervised[Labelled]):
    reader: LabelledTexts = LabelledTexts()
    class_weights: tuple[str, ...] = ()
    keep_classes: bool = True
    known_classes: tuple[str, ...] = ()  # Those of the starting model.
    absent: int = 0  # So many of the head's classes, its last ones, have no row here.

    def __post_init__(self) -> None:
        check_holds_a_pair(self.max_length)

    def starting_from(self, start: StoredModel | None, batch_size: int) -> Self:
        if not (self.keep_classes and start and start.head and start.head.kind == self.head.kind):
            return self
        is_same_task = start.config.get("task", self.name) == self.name
        return dataclasses.replace(self, known_classes=start.head.labels if is_same_task else ())

    def _absent_classes(self, own: Collection[str], resumed: Sequence[str] = ()) -> tuple[str, ...]:
        """A resumed run goes by its own head."""
        absent = absent_classes(own, resumed or self.known_classes)
        if not resumed:
            warn_of_absent(absent)
        return absent

    def why_not_augmented_by(self, method: Method) -> str | None:
        return None

    def augmented(self, example: Labelled, rewrite: Rewrite) -> Labelled:
        texts = tuple(rewrite(text, field) for field, text in enumerate(example.texts))
        return dataclasses.replace(example, texts=texts)

    def encode(self, examples: Sequence[Labelled], tokenizer: Tokenizer) -> list[list[Encoded]]:
        texts = [text for example in examples for text in example.texts]
        ids = iter(tokenizer.encode(texts, enough=self.max_length))
        encoded = []
        for example in examples:
            parts = [next(ids) for _ in example.texts]
            kept = shortened(parts, self.max_length - tokenizer.framing.size(len(parts)))
            cut = sum(map(len, parts)) - sum(map(len, kept))
            encoded.append([Encoded(tokenizer.frame(*kept), self._targets(example), cut=cut)])
        return encoded

    @abc.abstractmethod
    def _targets(self, example: Labelled) -> Mapping[str, ArrayLike]:
        """With the example's `weight` in the loss; empty if it is not labelled."""

    @abc.abstractmethod
    def linear_fit(self, vectors: Vectors, targets: Mapping[str, NDArray]) -> Linear:
        """`targets` has each example's `_targets`."""

    @abc.abstractmethod
    def added_fit(
        self, vectors: Vectors, targets: Mapping[str, NDArray], known: Linear, new: Sequence[int]
    ) -> Linear:
        """The `known` layer, in which only the `new` outputs are fitted."""

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        return Outputs(
            by_slot=model(batch["input_ids"], batch["example_ids"], batch["starts"], key)
        )

    def weights(self, batch: Batch) -> Terms:
        return {"label": batch["weight"].sum()}

    @functools.cached_property
    def _class_ids(self) -> dict[str, int]:
        ids = {same_name(label): index for index, label in enumerate(self.head.labels)}
        # Transformers calls classes that were never named LABEL_0, LABEL_1 and so on.
        return {name.removeprefix("label_"): index for name, index in ids.items()} | ids

    def _class_id(self, label: str) -> int:
        """A stored model may have two classes that are one name, so its own spelling wins."""
        return self._exact_ids.get(label, self._class_ids[same_name(label)])

    def _knows(self, label: str) -> bool:
        return same_name(label) in self._class_ids

    def _spelled(self, label: str) -> str:
        """As the model does, if it has the class."""
        return self.head.labels[self._class_id(label)] if self._knows(label) else label

    @functools.cached_property
    def _exact_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.head.labels)}

    def remark_on_examples(self, examples: Sequence[Labelled]) -> str | None:
        if self.reader.regression:
            return None
        if not (groups := conflicts([x.texts for x in examples], [x.label for x in examples])):
            return None
        return (
            f"{counted(len(groups), 'group of near copies has', 'groups of near copies have')} "
            f"different labels, first at {examples[groups[0][0]].where}. `audit` lists them."
        )

    def training_units(
        self, examples: Sequence[Labelled], tokenizer: Tokenizer, augmenting: bool
    ) -> Sequence[Labelled]:
        counts = collections.Counter(label for example in examples for label in example.names)
        trained = self.head.labels[: len(self.head.labels) - self.absent]
        if rare := [label for label in trained if counts[label] < 2]:
            logger.warning(
                f"{counted(len(rare), 'label has', 'labels have')} at most one training example, "
                f"such as {rare[0]!r}."
            )
        return examples


def with_likeliest(prediction: Prediction) -> Prediction:
    if len(chances := prediction["probabilities"]) <= KEPT_CLASSES:
        return prediction
    likeliest = heapq.nlargest(KEPT_CLASSES, chances, key=chances.__getitem__)
    return prediction | {"probabilities": {label: chances[label] for label in likeliest}}


def check_holds_a_pair(max_length: int) -> None:
    if max_length < (least := LONGEST_FRAMING.size(2) + 2):
        raise InputError(f"data.max_length must be at least {least}, to hold a pair of texts.")


def shortened(parts: list[list[int]], room: int) -> list[list[int]]:
    """Cut the longer text first, as Transformers does."""
    if len(parts) == 1:
        return [parts[0][:room]]
    first, second = parts
    shorter = min(len(first), len(second), room // 2)
    if len(first) > len(second):
        return [first[: room - shorter], second[:shorter]]
    return [first[:shorter], second[: room - shorter]]
