"""A report's pictures, as PNG bytes."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter

from roberta_jax.experiments.results import EXPORT_METRIC

# Matplotlib has ten colours, after which lines differ by their dashes.
_DASHES = ("-", "--", ":", "-.")


def plot_curves(
    curves: Mapping[str, Sequence[Sequence[tuple[int, float]]]], task: str, metric: str
) -> bytes:
    """A line for each run, in its setting's colour."""
    figure = Figure((9, max(4.5, 0.25 * len(curves))), layout="constrained")
    axes = figure.subplots()
    handles = []
    for number, runs in enumerate(curves.values()):
        style: Any = {"color": f"C{number % 10}", "linestyle": _DASHES[number // 10 % 4]}
        for run in runs:
            (line,) = axes.plot([x for x, _ in run], [y for _, y in run], marker=".", **style)
        handles.append(line)
    axes.set(title=task, xlabel="Tokens seen", ylabel=f"Held-out {metric}")
    axes.xaxis.set_major_formatter(EngFormatter())
    if metric == "perplexity" and any(run for runs in curves.values() for run in runs):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(LogFormatter())
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
    axes.grid(alpha=0.3, which="both")
    figure.legend(handles, [*map(_label, curves)], loc="outside right upper", fontsize="small")
    return _png(figure)


def plot_scores(rows: Sequence[Mapping[str, Any]], task: str, metric: str) -> bytes:
    """Each setting's runs, with their median and range."""
    figure = Figure((9, 1.6 + 0.45 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        if scores := [run["score"] for run in row["runs"] if run["score"] is not None]:
            axes.plot(scores, [place] * len(scores), "C0o-", alpha=0.5, label="Runs")
            axes.plot(row["median"], place, "k|", markersize=18, label="Median")
        if row.get(EXPORT_METRIC) is not None:
            axes.plot(row[EXPORT_METRIC], place, "C2x", markersize=9, label="Exported")
        if row["published"] is not None:
            axes.plot(row["published"], place, "C3*", markersize=11, label="Published")
    axes.set_yticks(range(len(rows)), [_label(row["setting"]) for row in rows], fontsize="small")
    axes.set(title=task, xlabel=metric, ylim=(len(rows) - 0.5, -0.5))
    axes.grid(alpha=0.3, axis="x")
    kinds = {str(line.get_label()): line for line in axes.lines}
    figure.legend(kinds.values(), kinds, loc="outside right upper", fontsize="small")
    return _png(figure)


def _label(text: str) -> str:
    """Between dollar signs, Matplotlib would read a formula."""
    return textwrap.fill(text, 44).replace("$", r"\$")


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
