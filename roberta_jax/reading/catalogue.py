"""From a task's name and keys to its reader, without the task."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from roberta_jax.reading.choices import Choices
from roberta_jax.reading.classes.glue import GlueFiles
from roberta_jax.reading.classes.reader import LabelledTexts
from roberta_jax.reading.pairs import Pairs, QueryPairs
from roberta_jax.reading.questions import Questions
from roberta_jax.reading.reader import InputReader, Reader
from roberta_jax.reading.tags.reader import TaggedTexts

AnyReader = TypeVar("AnyReader", bound=InputReader)

READERS: dict[str, type[Reader]] = {
    "classify": LabelledTexts,
    "glue": GlueFiles,
    "squad": Questions,
    "race": Choices,
    "tag": TaggedTexts,
    "embed": Pairs,
    "rerank": QueryPairs,
}


def reader_named(task: str) -> Reader:
    return READERS[task.partition(":")[0]]().for_task(task)


def fields_of(owner: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    return {x.name: keys[x.name] for x in dataclasses.fields(owner) if x.name in keys}


def with_keys(reader: AnyReader, keys: Mapping[str, Any], given: Collection[str]) -> AnyReader:
    """Takes the `data.*` keys, and the names of those that the user set."""
    inherited = frozenset(field.name for field in dataclasses.fields(reader)).difference(given)
    return dataclasses.replace(reader, **fields_of(reader, keys), inherited=inherited)
