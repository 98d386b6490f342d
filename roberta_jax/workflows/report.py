"""A table and plots of any runs, beside the published numbers."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.checkpoints.run_folder import is_run_folder
from roberta_jax.corpus.sources import as_sources
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, PathLike, as_path, write_json, write_whole
from roberta_jax.wording import counted
from roberta_jax.workflows.plots import plot_curves, plot_scores
from roberta_jax.workflows.results import by_setting, read_result, summarize

logger = logging.getLogger(__name__)

_COLUMNS = ("task", "setting", "metric", "median", "min", "max", "published")


def report(runs: PathLike | Sequence[PathLike], out: PathLike = "report") -> dict[str, Any]:
    """`runs` are run folders, or folders with runs at any depth. Returns the table."""
    folders = []
    for name in as_sources(runs):
        if not (found := list(_run_folders(as_path(name)))):
            raise InputError(f"There is no run in {name}.")
        folders += found
    results = [read_result(folder) for folder in dict.fromkeys(folders)]
    if unfinished := [result for result in results if result.score is None]:
        logger.warning(
            f"No score yet for {counted(len(unfinished), 'run')}, such as {unfinished[0].folder}."
        )
    rows, groups, pictures = summarize(results), by_setting(results), {}
    for task, metric in dict.fromkeys((row["task"], row["metric"]) for row in rows):
        chosen = [row for row in rows if (row["task"], row["metric"]) == (task, metric)]
        curves = {x["setting"]: [run.curve for run in groups[task, x["setting"]]] for x in chosen}
        stem = f"{task.replace(':', '-')}-{metric}"
        pictures[f"{stem}-curves.png"] = plot_curves(curves, task, metric)
        pictures[f"{stem}-scores.png"] = plot_scores(chosen, task, metric)
    folder = as_path(out)
    for name, picture in pictures.items():
        write_whole(folder / name, picture)
    write_json(folder / "report.json", {"settings": rows})
    write_whole(folder / "report.md", "\n".join(_markdown(rows, list(pictures))) + "\n")
    return {"out": str(folder), "settings": rows}


def _run_folders(folder: Path) -> Iterator[Path]:
    if is_run_folder(folder):
        yield folder
    elif folder.is_dir():
        for inner in sorted(folder.iterdir()):
            yield from _run_folders(inner)


def _markdown(rows: Sequence[dict[str, Any]], pictures: Sequence[str]) -> Iterator[str]:
    yield _line([*map(str.capitalize, _COLUMNS), "Finished runs"])
    yield "|---" * (len(_COLUMNS) + 1) + "|"
    for row in rows:
        finished = sum(run["score"] is not None for run in row["runs"])
        yield _line([*(row[column] for column in _COLUMNS), f"{finished} of {len(row['runs'])}"])
    for name in pictures:
        yield f"\n![{name.removesuffix('.png')}]({name})"


def _line(cells: Sequence[Any]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(value.split()))
    return "" if value is None else f"{value:#.4g}".rstrip(".")
