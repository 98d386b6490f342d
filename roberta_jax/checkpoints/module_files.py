"""The files that sentence-transformers adds to both of its kinds of model."""

import dataclasses
import logging
import math
import pathlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.heads.prompts import Prompted
from roberta_jax.storage import Path, read_json, write_json
from roberta_jax.text.tokenizers.saving import SETTINGS_FILE

logger = logging.getLogger(__name__)

MODULES_FILE, MODEL_FILE = "modules.json", "config_sentence_transformers.json"
# The first that exists counts.
_ENCODER_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
ENCODER_FILE = _ENCODER_FILES[0]
SHARED_FILES = (MODULES_FILE, MODEL_FILE, ENCODER_FILE)
ENCODER_MODULE = "Transformer"
# The first two are followed, and the last changes only the speed.
_KNOWN_OF_ENCODER = ("max_seq_length", "do_lower_case", "unpad_inputs")

# The path of one of a model's files, or None if the model has no such file.
Finder = Callable[[str], Path | None]


class Unreachable(InputError):
    """A `Finder` cannot tell whether the model has a file."""


@dataclasses.dataclass(frozen=True)
class ModuleFiles:
    find: Finder
    name: str
    results: str  # What the model gives, for messages.

    def find_likely_absent(self, file: str) -> Path | None:
        try:
            return self.find(file)
        except Unreachable:
            logger.warning(
                f"The hub cannot be asked whether {self.name} has {file}. If it has, these "
                f"{self.results} may differ from the model's own."
            )
            return None

    def settings(self, file: str, is_likely_absent: bool = False) -> dict[str, Any]:
        path = self.find_likely_absent(file) if is_likely_absent else self.find(file)
        return dict(read_json(path)) if path else {}

    def modules(self) -> list[tuple[str, str]]:
        """Each one's class and folder. A class's package has changed between versions."""
        found = []
        for module in read_json(self.required(MODULES_FILE)):
            package, *_, own_name = module["type"].split(".")
            if package != "sentence_transformers":
                raise self.refusal(f"the module {module['type']}", MODULES_FILE)
            folder = pathlib.PurePosixPath(module["path"])
            is_inside = not folder.is_absolute() and ".." not in folder.parts
            if not is_inside or bool(folder.parts) == (own_name == ENCODER_MODULE):
                raise self.refusal(f"path={module['path']!r}", MODULES_FILE)
            found.append((own_name, module["path"]))
        return found

    def required(self, file: str) -> Path:
        if not (path := self.find(file)):
            raise InputError(f"{self.name} lacks {file}, which {MODULES_FILE} calls for.")
        return path

    def encoder(self, usual: Mapping[str, Any], known: Sequence[str] = ()) -> dict[str, Any]:
        encoder = next(filter(None, map(self.settings, _ENCODER_FILES)), {})
        self.check_usual(encoder, usual, (*_KNOWN_OF_ENCODER, *known), ENCODER_FILE)
        return encoder

    def reading(
        self, model: Mapping[str, Any], encoder: Mapping[str, Any], architecture: Architecture
    ) -> dict[str, Any]:
        """The fields of `Prompted`."""
        prompts = {key: text or "" for key, text in (model.get("prompts") or {}).items()}
        if (prompt_name := model.get("default_prompt_name")) not in (None, *prompts):
            raise self.refusal(f"default_prompt_name={prompt_name!r}", MODEL_FILE)
        if not (length := self.count(encoder, "max_seq_length", ENCODER_FILE)):
            of_tokenizer = self.settings(SETTINGS_FILE).get("model_max_length") or math.inf
            length = int(min(of_tokenizer, architecture.stated_length))
        return {
            "max_length": min(length, architecture.max_length),
            "lower_case": bool(encoder.get("do_lower_case")),
            "prompts": tuple(prompts.items()),
            "prompt_name": prompt_name,
        }

    def count(self, settings: Mapping[str, Any], key: str, file: str) -> int | None:
        value = settings.get(key)
        if value is not None and not (isinstance(value, int) and value > 0):
            raise self.refusal(f"{key}={value!r}", file)
        return value

    def activation(self, path: str, known: Collection[str], key: str, file: str) -> str:
        """The name of a class of PyTorch's."""
        name = path.rpartition(".")[2]
        if not (path.startswith("torch.nn.") and name in known):
            raise self.refusal(f"{key}={path!r}", file)
        return name

    def check_usual(
        self, settings: Mapping[str, Any], usual: Mapping[str, Any], known: Sequence[str], file: str
    ) -> None:
        """Any setting that is not `known` has to be empty, or to have its `usual` value."""
        for key, value in settings.items():
            if value and key not in known and value != usual.get(key):
                raise self.refusal(f"{key}={value!r}", file)

    def refusal(self, setting: str, file: str) -> InputError:
        return InputError(
            f"{self.name} has {setting} in {file}, and so {self.results} that cannot be made here."
        )


def activation_path(name: str) -> str:
    return f"torch.nn.modules.{'linear' if name == 'Identity' else 'activation'}.{name}"


def module_folder(number: int, module: str) -> str:
    return f"{number}_{module}" if number else ""


def write_modules(
    folder: Path,
    head: Prompted,
    modules: Sequence[str],
    model: Mapping[str, Any],
    encoder: Mapping[str, Any],
) -> None:
    """With the older names of the classes, which every version reads."""
    listed = [
        {
            "idx": at,
            "name": str(at),
            "path": module_folder(at, module),
            "type": f"sentence_transformers.models.{module}",
        }
        for at, module in enumerate(modules)
    ]
    prompts = {"prompts": dict(head.prompts), "default_prompt_name": head.prompt_name}
    reading = {"max_seq_length": head.max_length, "do_lower_case": head.lower_case}
    write_json(folder / MODULES_FILE, listed)
    write_json(folder / MODEL_FILE, {**prompts, **model})
    write_json(folder / ENCODER_FILE, {**reading, **encoder})
