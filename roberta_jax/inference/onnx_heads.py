"""What each head's ONNX file takes and gives. The names are those that other libraries expect."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.heads.choice import MultipleChoice
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.model.heads.sentence import SentenceHead
from roberta_jax.model.heads.span import Span
from roberta_jax.model.heads.tags import Tags

Arrays = Mapping[str, NDArray]
# Takes the names of the outputs that are wanted, and the inputs.
Run = Callable[[list[str], Arrays], list[NDArray]]


@dataclasses.dataclass(frozen=True)
class Signature(abc.ABC):
    """`call` takes the arguments of the head's module and gives its results, so that a task can
    use either. A row has to hold one sequence."""

    architecture: Architecture
    head: Head

    outputs: ClassVar[tuple[str, ...]] = ("logits",)
    token_axes: ClassVar[tuple[str, ...]] = ("batch", "length")
    # In one call. More would leave a core's cache, and run slower.
    tokens_per_core: ClassVar[int] = 256

    @property
    def input_axes(self) -> dict[str, tuple[str, ...]]:
        segments = ["token_type_ids"] if self.architecture.second_segment else []
        return dict.fromkeys(["input_ids", "attention_mask", *segments], self.token_axes)

    @abc.abstractmethod
    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any: ...

    def further_arguments(self, example_ids: NDArray) -> tuple[Any, ...]:
        """Those after `example_ids`, for a trial."""
        return (np.zeros((len(example_ids), 1), np.int32),)

    def inputs(self, input_ids: NDArray, example_ids: NDArray) -> dict[str, NDArray]:
        given = {"input_ids": input_ids, "attention_mask": example_ids > 0}
        if self.architecture.second_segment:
            separator, count = self.architecture.second_segment
            is_separator = input_ids == separator
            given["token_type_ids"] = is_separator.cumsum(1) - is_separator >= count
        return {name: array.astype(np.int64) for name, array in given.items()}

    def whole_inputs(self, ids: list[int]) -> dict[str, NDArray]:
        """All that the file takes, for one sequence without a prompt."""
        given = self.inputs(np.array([ids]), np.ones((1, len(ids))))
        given["prompt_length"] = np.zeros(1, np.int64)
        return {x: np.array(given[x], ndmin=len(axes)) for x, axes in self.input_axes.items()}


class _Sentence(Signature):
    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        return run(["logits"], self.inputs(input_ids, example_ids))[0][:, None]


class _Choice(Signature):
    token_axes = ("batch", "choices", "length")

    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        """An option's score does not depend on the others, so all rows pose as one question."""
        options = {name: x[None] for name, x in self.inputs(input_ids, example_ids).items()}
        return run(["logits"], options)[0].reshape(-1, 1, 1)


class _Tags(Signature):
    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        return run(["logits"], self.inputs(input_ids, example_ids))[0]

    def further_arguments(self, example_ids: NDArray) -> tuple[Any, ...]:
        return ()


class _Span(Signature):
    outputs = ("start_logits", "end_logits")

    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        return np.stack(run([*self.outputs], self.inputs(input_ids, example_ids)), -1), None


class _Masks(Signature):
    tokens_per_core = 0  # The file scores the whole vocabulary at every position.

    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        inputs, positions = self.inputs(input_ids, example_ids), rest[0]
        if "token_type_ids" in inputs:  # A separator in these rows begins no second segment.
            inputs["token_type_ids"][...] = 0
        return np.take_along_axis(run(["logits"], inputs)[0], positions[..., None], axis=1)

    def further_arguments(self, example_ids: NDArray) -> tuple[Any, ...]:
        return (example_ids.sum(1, keepdims=True) // 2,)


class _Vectors(Signature):
    head: Embedding

    outputs = ("last_hidden_state", "sentence_embedding")

    @property
    def input_axes(self) -> dict[str, tuple[str, ...]]:
        prompt = {} if self.head.pools_prompt else {"prompt_length": ("batch",)}
        return {**super().input_axes, **prompt}

    def call(self, run: Run, input_ids: NDArray, example_ids: NDArray, *rest: Any) -> Any:
        inputs, is_pooled = self.inputs(input_ids, example_ids), rest[0]
        if not self.head.pools_prompt:
            inputs["prompt_length"] = is_pooled.argmax(1).astype(np.int64)
        return run(["sentence_embedding"], inputs)[0][:, None]

    def further_arguments(self, example_ids: NDArray) -> tuple[Any, ...]:
        is_pooled = example_ids > 0
        is_pooled[:, 0] = self.head.pools_prompt
        return is_pooled, 1


# A subclass comes before its base.
_BY_HEAD: dict[type, type[Signature]] = {
    MultipleChoice: _Choice,
    SentenceHead: _Sentence,
    Tags: _Tags,
    Span: _Span,
    MaskedLM: _Masks,
    Embedding: _Vectors,
}


def signature_of(architecture: Architecture, head: Head) -> Signature:
    for kind, signature in _BY_HEAD.items():
        if isinstance(head, kind):
            return signature(architecture, head)
    raise InputError(
        f"The {head.kind} head extends none of the built-in ones, so an ONNX file of it could not "
        "be checked or run here. Export it without --onnx."
    )
