"""Hand a model over to Transformers and ONNX Runtime."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from roberta_jax.checkpoints.huggingface import CONFIG_FILE, write_huggingface
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.model_card import model_card
from roberta_jax.checkpoints.module_files import SHARED_FILES
from roberta_jax.checkpoints.onnx_files import ONNX_FILES
from roberta_jax.checkpoints.pooling_files import pooling_files
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE
from roberta_jax.deployment.extra import check_extra_is_installed
from roberta_jax.deployment.int8_rows import Int8Rows, rows_for_int8
from roberta_jax.errors import InputError, RunError
from roberta_jax.inference.onnx_heads import signature_of
from roberta_jax.inference.onnx_runner import import_onnx_runtime
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.run_state import checkpoint_remarks
from roberta_jax.inference.settings import as_asked, inference_settings
from roberta_jax.model.heads.head import Head
from roberta_jax.outputs import UNFINISHED_FILE, unfinished_files, writing_together
from roberta_jax.runs.config import ConfigSource, task_defaults, task_option
from roberta_jax.runs.configured import own_head
from roberta_jax.runs.data_keys import COLUMN_KEYS, FILE_KEYS
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import Path, PathLike, as_path, in_bucket, is_draft, write_whole
from roberta_jax.text.readers.given_tables import as_source
from roberta_jax.text.tokenizers.saving import SAVED_FILES

logger = logging.getLogger(__name__)

CARD_FILE = "README.md"
_FILES = (WEIGHTS_FILE, *SAVED_FILES, *SHARED_FILES, *ONNX_FILES, CONFIG_FILE, CARD_FILE)
_READING_KEYS = (*FILE_KEYS, *COLUMN_KEYS, "data.tag_names", "data.min_score")
_MODULES_FILE = re.compile(r"\d+_(Pooling|Dense)/\w+\.\w+")


def export(
    model: PathLike,
    out: PathLike,
    *,
    task: ConfigSource | None = None,
    onnx: bool = False,
    int8: bool = False,
    data: PathLike | Iterable[Mapping[str, Any]] | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Write a Hugging Face folder: config, safetensors weights, tokenizer and model card.

    `onnx` adds an ONNX file, and `int8` a quantised one too, which is scored on `data`.
    """
    folder = as_path(out)
    _check_free(folder)
    check_scoring_options(int8, data, overrides, encoding)
    if onnx or int8:
        check_extra_is_installed()
    named = None if task is None else task_option(task)
    stored, named = as_asked(open_model(model, own_head(named) if named else None), named)
    head = _exported_head(stored, named)
    if not head.transformers_class:
        raise InputError(f"The {head.kind} head has no transformers_class to be exported as.")
    result = {"out": str(folder), "head": head.kind}
    if not (onnx or int8):
        _write(stored, head, folder, model_card(stored, head), [])
        return result
    signature_of(stored.architecture, head)  # Which refuses a head that it cannot run.
    source = Predictor(stored, inference_settings(stored, named, overrides or {}))
    given = None if data is None else as_source(data, "data")
    rows = rows_for_int8(source, given, encoding) if int8 else None
    return result | _write_with_onnx(source, head, folder, rows)


def check_scoring_options(
    int8: bool, data: Any, overrides: Overrides | None, encoding: str = "utf-8"
) -> None:
    if data is not None and not int8:
        raise InputError("--data is for scoring int8. Add --int8, or leave it out.")
    if data is None and encoding != "utf-8":
        raise InputError("--encoding is that of --data.")
    idle = [key for key in overrides or () if data is None or key not in _READING_KEYS]
    refuse_keys(idle, "`export`, which takes only the keys that say how --data is read")


def _write_with_onnx(
    source: Predictor, head: Head, folder: Path, int8_rows: Int8Rows | None
) -> dict[str, Any]:
    import_onnx_runtime()  # Before another library can import it with its telemetry on.
    from roberta_jax.deployment.onnx_export import make_onnx

    with tempfile.TemporaryDirectory() as scratch:
        report = make_onnx(source, head, as_path(scratch), int8_rows)
        made = [path for name in ONNX_FILES if (path := as_path(scratch) / name).exists()]
        _write(source.model, head, folder, model_card(source.model, head, report), made)
    if report.why_no_int8:
        raise RunError(
            f"No int8 file was written. {report.why_no_int8} The rest of the export is in {folder}."
        )
    of_int8 = {"int8": report.int8._asdict()} if report.int8 else {}
    return {"onnx_difference": report.largest_difference, **of_int8}


def _write(stored: StoredModel, head: Head, folder: Path, card: str, onnx: Sequence[Path]) -> None:
    # The weights are read before a second look, because the user may save a file meanwhile.
    _ = stored.parameters
    _check_free(folder)
    of_vectors = pooling_files(head.text_vectors) if head.text_vectors else []
    left_over = filter(_MODULES_FILE.fullmatch, unfinished_files(folder))
    files = [*dict.fromkeys([*_FILES, *of_vectors, *left_over])]
    try:
        with writing_together(folder, files):
            _clear(folder, files)  # A killed export's config must not describe these weights.
            write_whole(folder / CARD_FILE, card)
            for path in onnx:
                write_whole(folder / path.parent.name / path.name, path.read_bytes())
            write_huggingface(stored, head, folder)
    except BaseException:
        with contextlib.suppress(OSError):
            _clear(folder, files)
            (folder / UNFINISHED_FILE).unlink()
        raise
    if remark := head.export_remark(stored.read_evaluation()):
        logger.info(remark)
    for remark in checkpoint_remarks(stored):
        logger.warning(remark)


def _exported_head(model: StoredModel, named: Settings | None) -> Head:
    head = model.required_head

    def read_max_length() -> int:
        settings = inference_settings(model, named or task_defaults(head.default_task), {})
        return Predictor(model, settings).task.max_length

    return head.as_exported(read_max_length)


def _check_free(folder: Path) -> None:
    if above := next((x for x in folder.parents if not in_bucket(x) and x.is_file()), None):
        raise InputError(f"{above} is a file, so it cannot hold the export. Choose another --out.")
    if folder.exists() and not (folder.is_dir() and _is_free(folder)):
        raise InputError(f"{folder} is not an empty folder. Choose another --out, or delete it.")


def _is_free(folder: Path) -> bool:
    """Empty, but for what a killed export left."""
    own = (*unfinished_files(folder), UNFINISHED_FILE)
    paths = {path.name: path for path in folder.iterdir()}
    for name in _subfolders(own):
        if name in paths and paths[name].is_dir():
            paths |= {f"{name}/{x.name}": x for x in paths.pop(name).iterdir()}
    return all(name in own or is_draft(path) for name, path in paths.items())


def _subfolders(files: Sequence[str]) -> set[str]:
    return {name.partition("/")[0] for name in files if "/" in name}


def _clear(folder: Path, files: Sequence[str]) -> None:
    for name in files:
        (folder / name).unlink(missing_ok=True)
    for name in _subfolders(files):
        if (folder / name).exists():
            (folder / name).rmtree()
