"""Records from TensorFlow Datasets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.errors import InputError
from roberta_jax.text.records import Record

PREFIX = "tfds:"


def is_tfds(source: object) -> bool:
    return str(source).startswith(PREFIX)


def read_tfds(source: str, split: str) -> Iterator[Record]:
    """Read `tfds:NAME` or `tfds:NAME@SPLIT` in a fixed order, with class labels as their names."""
    import_tensorflow()
    import tensorflow_datasets as tfds

    name, _, chosen_split = source.removeprefix(PREFIX).partition("@")
    split = chosen_split or split
    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            builder.download_and_prepare()
        dataset = builder.as_dataset(split=split, shuffle_files=False)
    except Exception as error:  # Each builder fails in its own way.
        raise InputError(f"Cannot load {source}: {str(error).strip().splitlines()[0]}") from None
    classes = {
        key: feature.names
        for key, feature in builder.info.features.items()
        if isinstance(feature, tfds.features.ClassLabel)
    }
    for number, example in enumerate(dataset.as_numpy_iterator(), 1):
        values = _plain(example)
        for key, names in classes.items():
            values[key] = names[values[key]] if values[key] >= 0 else None
        yield Record(values, f"{source}, {split} example {number}")


def _plain(value: Any) -> Any:
    if hasattr(value, "to_list"):  # A ragged tensor.
        return _plain(value.to_list())
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
