"""The whole product in a few minutes, on English that every Python installation has."""

import ast
import contextlib
import logging
import pathlib
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

from roberta_jax.inference.model import load
from roberta_jax.outputs import refuse_to_replace
from roberta_jax.runs.overrides import Overrides
from roberta_jax.storage import PathLike, as_path, write_whole
from roberta_jax.workflows.evaluate import evaluate
from roberta_jax.workflows.pretrain import pretrain

logger = logging.getLogger(__name__)

SETTINGS = {"train.steps": 3000, "tokenizer.vocab_size": 2048}
PROMPTS = (
    "Return the number <mask> items in the list.",
    "If the file does not exist, an exception is <mask>.",
    "This method can <mask> used to create a new object.",
)
# Tests, other people's packages, and hundreds of near-identical codec tables.
_SKIPPED_FOLDERS = {"test", "tests", "idle_test", "site-packages", "dist-packages", "encodings"}


def demo(workdir: PathLike | None = None, *, overrides: Overrides | None = None) -> dict[str, Any]:
    """Train a tokenizer and a tiny model, score the saved checkpoint, and fill some masks."""
    with contextlib.ExitStack() as stack:
        folder = as_path(workdir or stack.enter_context(tempfile.TemporaryDirectory()))
        text, run = folder / "python-docs.txt", folder / "run"
        content = ("\n\n".join(_documents()) + "\n").encode()
        if not (text.exists() and text.read_bytes() == content):
            refuse_to_replace(folder, [text.name], "--workdir")
            write_whole(text, content)
        pretrain("pretrain:tiny", text, run, overrides=SETTINGS | dict(overrides or {}))
        scores = evaluate(run, text, split="validation")
        filled = [prediction["filled"] for prediction in load(run).predict(PROMPTS)]
    gain = scores["unigram_loss"] - scores["loss"]
    logger.info(
        f"Held-out loss {scores['loss']:.2f} is {gain:.2f} nats under the unigram baseline, "
        f"{scores['unigram_loss']:.2f}."
    )
    return scores | {"filled": dict(zip(PROMPTS, filled, strict=True))}


def _documents() -> Iterator[str]:
    """Paragraphs are lines. Repeats are dropped, so none is both trained on and held out."""
    seen: set[str] = set()
    for text in _texts():
        paragraphs = dict.fromkeys(" ".join(part.split()) for part in text.split("\n\n"))
        fresh = [part for part in paragraphs if part not in seen and _is_prose(part)]
        seen.update(fresh)
        if fresh:
            yield "\n".join(fresh)


def _is_prose(paragraph: str) -> bool:
    letters = sum(character.isalpha() or character == " " for character in paragraph)
    return paragraph.isprintable() and paragraph.count(" ") > 2 and letters > 0.85 * len(paragraph)


def _texts() -> Iterator[str]:
    from pydoc_data.topics import topics

    yield from topics.values()
    library = pathlib.Path(sysconfig.get_path("stdlib"))
    folders = [path for path in library.iterdir() if path.name not in _SKIPPED_FOLDERS]
    files = [*library.glob("*.py"), *(file for path in folders for file in path.rglob("*.py"))]
    for file in sorted(files):
        if _SKIPPED_FOLDERS.isdisjoint(file.relative_to(library).parts):
            yield from _docstrings(file)


def _docstrings(file: pathlib.Path) -> list[str]:
    """Parsed rather than imported: importing some modules has side effects."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes())
    kinds = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    return [ast.get_docstring(node) or "" for node in ast.walk(tree) if isinstance(node, kinds)]
