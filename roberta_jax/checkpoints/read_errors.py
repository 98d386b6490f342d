"""Why a checkpoint could not be read: its content is damaged, or its storage did not deliver it.

A run gives a damaged checkpoint up, so damage is a closed list and everything else is an error.
"""

import contextlib
import json
import re
from collections.abc import Iterator

import jax

from roberta_jax.errors import InputError, RunError
from roberta_jax.storage import Path

_MISSING_FILE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# `read_json` raises the InputError.
_BAD_METADATA = (json.JSONDecodeError, UnicodeDecodeError, KeyError, InputError)
# TensorStore's codes for bytes that are missing, cut short or cannot be decoded.
_BAD_ARRAYS = ("NOT_FOUND:", "OUT_OF_RANGE:", "DATA_LOSS:", "FAILED_PRECONDITION:")
# It gives those codes to some failures of a disk or a server too, and then attaches their own.
_STORAGE_CODE = re.compile(r"\[os_error_code=|\[http_response_code='(?!20|404|416)")


class DamagedCheckpoint(Exception):
    pass


@contextlib.contextmanager
def reading_checkpoint(path: Path) -> Iterator[None]:
    with reaching(path):
        try:
            yield
        except Exception as error:
            if not _is_damage(_root_cause(error)):
                raise
            raise DamagedCheckpoint(
                f"Cannot read the checkpoint {path}: {_summary(error)}"
            ) from error


@contextlib.contextmanager
def reaching(path: Path) -> Iterator[None]:
    """Name the path and the cause, whichever library's error a disk or a bucket comes with."""
    try:
        yield
    except (DamagedCheckpoint, InputError, RunError, MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        raise RunError(
            f"Reading {path} failed: {_summary(error)}\nNo checkpoint was given up. Once it can be "
            "read, run the same command."
        ) from error


def exists(path: Path) -> bool:
    """`Path.exists` also says no when a disk refuses or fails to answer."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _is_damage(error: BaseException) -> bool:
    if isinstance(error, _MISSING_FILE + _BAD_METADATA):
        return True
    text = str(error)
    is_bad_array = isinstance(error, ValueError) and text.startswith(_BAD_ARRAYS)
    return is_bad_array and not _STORAGE_CODE.search(text)


def _root_cause(error: BaseException) -> BaseException:
    """Orbax wraps TensorStore's errors in a bare Exception that does not repeat them."""
    while type(error) is Exception and error.__cause__:
        error = error.__cause__
    return error


def _summary(error: BaseException) -> str:
    cause = _root_cause(error)
    # TensorStore ends with pages of details, each as [name='value'].
    text = re.split(r" \[(?:source locations|\w+(?:\[\d+\])?)='", str(cause))[0]
    return f"{type(cause).__name__}: {' '.join(text.split())}".removesuffix(": ")
