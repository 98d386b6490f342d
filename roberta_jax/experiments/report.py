"""A table and plots of any runs, beside the published numbers."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.checkpoints.run_folder import is_run_folder
from roberta_jax.corpus.sources import as_sources
from roberta_jax.errors import InputError
from roberta_jax.experiments.plots import plot_curves, plot_scores
from roberta_jax.experiments.results import EXPORT_METRIC, by_setting, read_result, summarize
from roberta_jax.outputs import refuse_to_replace, writing_together
from roberta_jax.storage import Path, PathLike, as_path, read_json, write_json, write_whole
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

_COLUMNS = ("task", "setting", "metric", "median", "min", "max", "published")
TABLE_FILE, PAGE_FILE = "report.json", "report.md"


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
        curves = {}
        for setting in (row["setting"] for row in chosen):
            curves[setting] = [run.curve for run in groups[task, setting]]
            if any(exported := [run.export_curve for run in groups[task, setting]]):
                curves[f"{setting}, exported"] = exported
        curves_name, scores_name = _picture_names(task, metric)
        pictures[curves_name] = plot_curves(curves, task, metric)
        pictures[scores_name] = plot_scores(chosen, task, metric)
    folder, names = as_path(out), [PAGE_FILE, TABLE_FILE, *pictures]
    if not _holds_untouched_report(folder):
        refuse_to_replace(folder, names, "--out")
    with writing_together(folder, names):
        for name, picture in pictures.items():
            write_whole(folder / name, picture)
        write_json(folder / TABLE_FILE, {"settings": rows})
        write_whole(folder / PAGE_FILE, _page(rows))
    return {"out": str(folder), "settings": rows}


def _holds_untouched_report(folder: Path) -> bool:
    """The page follows from the table, so one that differs has the user's writing in it."""
    try:
        page = _page(read_json(folder / TABLE_FILE)["settings"]).encode()
        return not (folder / PAGE_FILE).exists() or (folder / PAGE_FILE).read_bytes() == page
    except (InputError, OSError, AttributeError, KeyError, TypeError, ValueError):
        return False


def _picture_names(task: str, metric: str) -> list[str]:
    return [f"{task.replace(':', '-')}-{metric}-{kind}.png" for kind in ("curves", "scores")]


def _run_folders(folder: Path) -> Iterator[Path]:
    if is_run_folder(folder):
        yield folder
    elif folder.is_dir():
        for inner in sorted(folder.iterdir()):
            yield from _run_folders(inner)


def _page(rows: Sequence[dict[str, Any]]) -> str:
    return "\n".join(_markdown(rows)) + "\n"


def _markdown(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    titles = {column: column.capitalize() for column in _COLUMNS}
    if any(EXPORT_METRIC in row for row in rows):
        titles[EXPORT_METRIC] = f"Median of the exports ({EXPORT_METRIC})"
    yield _line([*titles.values(), "Finished runs"])
    yield "|---" * (len(titles) + 1) + "|"
    for row in rows:
        finished = sum(run["score"] is not None for run in row["runs"])
        yield _line([*map(row.get, titles), f"{finished} of {len(row['runs'])}"])
    for task, metric in dict.fromkeys((row["task"], row["metric"]) for row in rows):
        for name in _picture_names(task, metric):
            yield f"\n![{name.removesuffix('.png')}]({name})"


def _line(cells: Sequence[Any]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(value.split()))
    return "" if value is None else f"{value:#.4g}".rstrip(".")
