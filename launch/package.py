"""This package as a wheel, and the versions installed beside it.

The wheel is packed from the imported files, so it needs no checkout, build tool or network.
"""

import base64
import hashlib
import os
import zipfile
from importlib import metadata
from pathlib import Path

import roberta_jax

_DISTRIBUTION = "roberta-jax"
_WHEEL_FILE = b"""\
Wheel-Version: 1.0
Generator: roberta-jax
Root-Is-Purelib: true
Tag: py3-none-any
"""


def wheel_name() -> str:
    return f"{_stem()}-py3-none-any.whl"


def write_wheel(folder: Path) -> Path:
    info = f"{_stem()}.dist-info"
    files = _package_files() | {f"{info}/METADATA": _metadata(), f"{info}/WHEEL": _WHEEL_FILE}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    path = folder / wheel_name()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def installed_versions() -> str:
    """A constraints file. It leaves out local builds, which no index could supply."""
    # Reversed, so that of two copies the one that Python imports wins.
    found = {installed.name: installed for installed in reversed([*metadata.distributions()])}
    versions = {
        name: installed.version
        for name, installed in found.items()
        if name not in (None, _DISTRIBUTION) and installed.read_text("direct_url.json") is None
    }
    return "".join(
        f"{name}=={version}\n" for name, version in sorted(versions.items()) if "+" not in version
    )


def _stem() -> str:
    return f"roberta_jax-{metadata.version(_DISTRIBUTION)}"


def _package_files() -> dict[str, bytes]:
    root = Path(roberta_jax.__file__).parent
    # In a checkout, two of the folders are links.
    paths = [
        Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names
    ]
    return {
        path.relative_to(root.parent).as_posix(): path.read_bytes()
        for path in sorted(paths)
        if not any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
    }


def _metadata() -> bytes:
    installed = metadata.distribution(_DISTRIBUTION)
    lines = ["Metadata-Version: 2.1"]
    for field in ("Name", "Version", "Requires-Python", "Provides-Extra"):
        lines += [f"{field}: {value}" for value in installed.metadata.get_all(field, [])]
    lines += [f"Requires-Dist: {requirement}" for requirement in installed.requires or []]
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
