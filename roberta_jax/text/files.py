"""Find the user's files and read them line by line."""

import codecs
import contextlib
import glob
import gzip
import io
import itertools
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, PathLike, as_path, bucket_files, in_bucket

MAX_LINE_CHARACTERS = 100_000_000
STANDARD_INPUT = "-"


def find_files(sources: Sequence[PathLike]) -> list[Path]:
    """Expand folders and glob patterns in name order, leaving out hidden and repeated files."""
    files: list[Path] = []
    for source in sources:
        matches = _matches(as_path(source))
        if not matches:
            raise InputError(f"{source} does not exist.")
        found = [file for match in matches for file in _files_under(match)]
        if not found:
            raise InputError(f"{source} holds no files.")
        if pipe := next((x for x in found if not in_bucket(x) and not os.path.isfile(x)), None):
            raise InputError(f"{pipe} is not a regular file; a corpus is read more than once.")
        files += found
    return list(dict.fromkeys(files))


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    if in_bucket(path):
        if "**" in str(path):
            raise InputError(
                f"{path}: `**` does not work in a bucket. Give the folder, or use `*`."
            )
        return sorted(path.parent.glob(path.name))
    return [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if in_bucket(path):
        files, depth = sorted(bucket_files(path)), len(path.parts)
        return [x for x in files if not any(part.startswith(".") for part in x.parts[depth:])]
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [file for child in children for file in _files_under(child)]


def file_type(path: PathLike) -> str:
    """The lower-case extension, looking through `.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """Yield lines that end in a plain newline, whatever the file's own line ends are."""
    with _open_bytes(path) as data:
        # Bad bytes become surrogates, so that the error can name their line.
        text = io.TextIOWrapper(data, _codec(encoding), errors="surrogateescape")
        number = 1
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                if b"\0" in line.encode():
                    raise InputError(
                        f"{path}, line {number}: a NUL character. If the file is UTF-16 text, "
                        "give --encoding utf-16."
                    )
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters long."
                    )
                # Files joined with `cat` have a byte order mark at each seam.
                yield line.removeprefix("\ufeff")
                number += 1
        except UnicodeError:
            raise InputError(
                f"{path}, line {number}: this is not {encoding} text. Save the file as UTF-8, or "
                "name its encoding with --encoding (such as cp1252, utf-16, gb18030 or cp949)."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is not a whole gzip file: {error}") from None


def first_filled(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all the lines again."""
    opening = []
    for line in lines:
        opening.append(line)
        if line.strip():
            break
    return "".join(opening[-1:]), itertools.chain(opening, lines)


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding {encoding} is not an encoding that Python knows.") from None


@contextlib.contextmanager
def _open_bytes(path: PathLike) -> Iterator[Any]:
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
        return
    if not as_path(path).exists():
        raise InputError(f"{path} does not exist.")
    if as_path(path).is_dir():
        raise InputError(f"{path} is a folder; give a file.")
    with as_path(path).open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if str(path).lower().endswith(".gz") else file
