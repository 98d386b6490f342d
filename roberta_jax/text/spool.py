"""Items that wait on disk, so that any number can be gone through twice."""

import contextlib
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Generic, TypeVar

from roberta_jax.storage import Path, in_bucket

CHUNK_ITEMS = 1024

Item = TypeVar("Item")


class Spool(Generic[Item]):
    def __init__(self, items: Iterable[Item], file: IO[bytes]) -> None:
        self._file, self._length, remaining = file, 0, iter(items)
        while chunk := list(itertools.islice(remaining, CHUNK_ITEMS)):
            pickle.dump(chunk, file)
            self._length += len(chunk)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain.from_iterable(self.chunks())

    def chunks(self) -> Iterator[list[Item]]:
        self._file.seek(0)
        for _ in range(0, self._length, CHUNK_ITEMS):
            yield pickle.load(self._file)


@contextlib.contextmanager
def spooled(items: Iterable[Item], beside: Path) -> Iterator[Spool[Item]]:
    """The file has no name, and lies by the output, since the temporary folder may be memory."""
    folder = None if in_bucket(beside) else beside.parent
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(items, file)
