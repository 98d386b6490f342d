"""What making ONNX files needs beyond the package's own requirements."""

import importlib.util

from roberta_jax.errors import NotInstalled

_MODULES = ("onnx", "onnxruntime", "onnxscript", "sentence_transformers", "torch", "transformers")


def check_extra_is_installed() -> None:
    if missing := [name for name in _MODULES if not importlib.util.find_spec(name)]:
        raise NotInstalled(f"An ONNX export needs {', '.join(missing)}. Install the extra [onnx].")
