"""What a run has logged."""

from typing import Any

from roberta_jax.checkpoints.run_folder import is_run_folder
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_name, as_path
from roberta_jax.training.logs import read_log


def history(run: PathLike) -> list[dict[str, Any]]:
    """One row for each logged step, with the `eval_*` scores if it was evaluated."""
    if not is_run_folder(folder := as_path(as_name(run))):
        raise InputError(f"{run} is not a run folder.")
    by_step: dict[int, dict[str, Any]] = {}
    for row in read_log(folder):
        by_step.setdefault(row["step"], {}).update(row)
    return list(by_step.values())
