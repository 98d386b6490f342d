"""The AEDA paper's two small classifiers, and the frozen word vectors that they read."""

import contextlib
import functools
from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from sklearn.decomposition import PCA

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.text.readers.files import read_lines
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

WIDTH = 300
Words = Float[Array, "batch length width"]
Vectors = dict[str, np.ndarray]


class CNN(nnx.Module):
    def __init__(self, width: int, classes: int, rngs: nnx.Rngs) -> None:
        self.filters = nnx.Conv(width, 128, 5, padding="VALID", rngs=rngs)
        self.hidden = nnx.Linear(128, 20, rngs=rngs)
        self.output = nnx.Linear(20, classes, rngs=rngs)

    def __call__(self, words: Words, key: DropoutKey) -> Float[Array, "batch classes"]:
        return self.output(nnx.relu(self.hidden(nnx.relu(self.filters(words)).max(axis=1))))


class BothWays(nnx.Module):
    """Two LSTMs. Each returns its states in the order in which it read the words."""

    def __init__(self, inputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.forward, self.backward = (nnx.OptimizedLSTMCell(inputs, size, rngs=rngs) for _ in "fb")
        self.size = size

    def __call__(self, x: Words) -> tuple[Words, Words]:
        def read(cell: nnx.OptimizedLSTMCell, words: Words) -> Words:
            start = (jnp.zeros((len(x), self.size)),) * 2
            _, states = jax.lax.scan(lambda *both: cell(*both), start, words.swapaxes(0, 1))
            return states.swapaxes(0, 1)

        return read(self.forward, x), read(self.backward, x[:, ::-1])


class BiLSTM(nnx.Module):
    def __init__(self, width: int, classes: int, rngs: nnx.Rngs) -> None:
        self.first, self.second = BothWays(width, 64, rngs), BothWays(128, 32, rngs)
        self.hidden = nnx.Linear(64, 20, rngs=rngs)
        self.output = nnx.Linear(20, classes, rngs=rngs)

    def __call__(self, words: Words, key: DropoutKey) -> Float[Array, "batch classes"]:
        first_key, second_key = split_key(key, 2)
        forward, backward = self.first(words)
        x = dropout(jnp.concatenate([forward, backward[:, ::-1]], axis=-1), 0.5, first_key)
        x = jnp.concatenate([states[:, -1] for states in self.second(x)], axis=-1)
        return self.output(nnx.relu(self.hidden(dropout(x, 0.5, second_key))))


def glove_vectors(path: str, words: Collection[str]) -> Vectors:
    known = _glove(path)
    return {word: known[word] for word in words if word in known}


@functools.cache
def _glove(path: str) -> Vectors:
    vectors = {}
    for line in read_lines(path, "utf-8"):
        word, _, numbers = line.partition(" ")
        with contextlib.suppress(ValueError):  # A few of GloVe's entries are several words.
            vectors[word] = np.array(numbers.split(), np.float32)
    return vectors


def model_vectors(name: str, words: Collection[str]) -> Vectors:
    """The mean of a word's token embeddings."""
    tokenizer, table = _embeddings(name)
    ids = tokenizer.encode([f" {word}" for word in words])
    return {word: table[own].mean(axis=0) for word, own in zip(words, ids, strict=True)}


@functools.cache
def _embeddings(name: str) -> tuple[Tokenizer, np.ndarray]:
    """Reduced to GloVe's width, and to about its scale."""
    model = open_model(name)
    table = model.parameters["encoder"]["embeddings"]["words"]
    table = PCA(min(WIDTH, *table.shape), svd_solver="covariance_eigh").fit_transform(table)
    return model.tokenizer, table * np.float32(0.4 / table.std())
