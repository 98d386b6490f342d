"""Fine-tune a model on GLUE, SQuAD, RACE or the user's own file."""

from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.runs.config import ConfigSource, resolve_settings
from roberta_jax.runs.configured import check_settings
from roberta_jax.runs.finetuning import run_finetuning
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.workdir import open_workdir
from roberta_jax.storage import PathLike, as_name


def finetune(
    config: ConfigSource,
    data: PathLike,
    init: PathLike,
    workdir: PathLike,
    *,
    dev: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Train in `workdir`, or resume the run there. Returns the best evaluation."""
    settings = resolve_settings(config, overrides)
    data, dev = as_name(data), None if dev is None else as_name(dev)
    if settings.task == "mlm":
        raise InputError(f"{config} is a pretraining config; use it with `pretrain`.")
    check_settings(settings)
    run = open_workdir(workdir)
    return {"workdir": str(run.path), **run_finetuning(settings, run, data, dev, init, encoding)}
