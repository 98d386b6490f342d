"""Files on a local disk or in a bucket. A bucket cannot append, rename or map a file."""

import json
import os
import uuid
from typing import Any, TypeAlias

import fsspec
from etils import epath

from roberta_jax.errors import InputError

# Otherwise epath imports TensorFlow to reach a bucket.
os.environ.setdefault("EPATH_USE_TF", "0")

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]


def in_bucket(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def as_path(path: PathLike) -> Path:
    return Path(path if in_bucket(path) else os.path.abspath(os.path.expanduser(path)))


def write_whole(path: Path, content: bytes | str) -> None:
    """Readers see the old content or the new, even if this process is killed."""
    data = content.encode() if isinstance(content, str) else content
    if in_bucket(path):
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read the manifest of a stored format, unless a later release wrote it."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        raise InputError(f"{path} was not written by roberta_jax.")
    if manifest["format_version"] > newest:
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this release reads up "
            f"to {newest}. Upgrade roberta_jax."
        )
    return manifest


def read_range(path: Path, start: int, stop: int) -> bytes:
    """One request, with no read-ahead."""
    return fsspec.filesystem("gs" if in_bucket(path) else "file").cat_file(str(path), start, stop)
