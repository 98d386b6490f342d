"""CoNLL-style columns: a word and its tag on each line, and a blank line after each sentence."""

import collections
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

TAG = re.compile(r"[OBI]|[BIMESLU]-.+")
# CoNLL-U also numbers contractions (3-4) and omitted words (8.1), which are not its words.
_NUMBER = re.compile(r"\d+([-.]\d+)?")


class Word(NamedTuple):
    text: str
    tag: str | None
    where: str


class _Line(NamedTuple):
    number: int
    cells: list[str]  # None at all between sentences.

    @property
    def may_be_comment(self) -> bool:
        return self.cells[0].startswith("#")


def read_conll(
    lines: Iterable[str], name: str, word_column: int | None, tag_column: int | None
) -> Iterator[list[Word]]:
    """Yield sentences. Columns that are not given are found; a file of one has no tags."""
    runs = itertools.groupby(_split(list(lines)), lambda line: bool(line.cells))
    sentences = [[*run] for filled, run in runs if filled]
    rows = [x for sentence in sentences for x in sentence if not x.may_be_comment]
    if not rows:
        return
    width = collections.Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    table = [row.cells for row in rows if len(row.cells) == width]
    is_numbered = width > 2 and all(_NUMBER.fullmatch(cells[0]) for cells in table)
    if max(word_column or 0, tag_column or 0) >= width:
        raise InputError(f"{name} has {counted(width, 'column')}, and positions count from 0.")
    if word_column is None:
        word_column = int(is_numbered)
    if tag_column is None and width > 1:
        tag_column = _find_tags(table, word_column, is_numbered, f"{name}, line {rows[0].number}")
    if tag_column == word_column:
        raise InputError(f"{name}: column {tag_column} cannot hold both the words and the tags.")
    tags = set() if tag_column is None else {cells[tag_column] for cells in table}

    def is_comment(line: _Line) -> bool:
        """Words begin with `#` too."""
        if is_numbered or len(line.cells) != width:
            return line.may_be_comment
        if tag_column is None or line.cells[0] != "#":
            return False
        return not (line.cells[tag_column] in tags or TAG.fullmatch(line.cells[tag_column]))

    def word(line: _Line) -> Word:
        where = f"{name}, line {line.number}"
        if len(line.cells) != width:
            raise InputError(
                f"{where}: {counted(len(line.cells), 'column')} where most lines have {width}. "
                "Each line should hold a word and its tag, with a tab between them."
            )
        tag = None if tag_column is None else line.cells[tag_column]
        return Word(line.cells[word_column], tag, where)

    for sentence in sentences:
        kept = itertools.dropwhile(is_comment, sentence)
        if words := [word(x) for x in kept if not is_numbered or _is_a_word(x.cells[0])]:
            yield words


def is_like_columns(lines: Sequence[str]) -> bool:
    """Whether most lines are a word with its tags, and some are in an entity."""
    rows = [cells[1:] for cells in map(str.split, lines)]
    tags = [x for cells in rows if (x := next(filter(TAG.fullmatch, reversed(cells)), None))]
    return 2 * len(tags) > len(rows) and any("-" in tag for tag in tags)


def _split(lines: Sequence[str]) -> list[_Line]:
    """At tabs if the file has them, because then a word may hold a space."""
    filled = [line.rstrip() for line in lines if line.strip() and not line.startswith("#")]
    has_tabs = 2 * sum("\t" in line for line in filled) > len(filled)
    split = []
    for number, line in enumerate((line.rstrip() for line in lines), 1):
        cells = line.split("\t") if has_tabs else re.split("[ \t]+", line.lstrip(" \t"))
        is_break = not line or line.startswith("-DOCSTART-")
        split.append(_Line(number, [] if is_break else [cell.strip() for cell in cells]))
    return split


def _is_a_word(number: str) -> bool:
    return number.isdecimal() or not _NUMBER.fullmatch(number)


def _find_tags(table: list[list[str]], word_column: int, is_numbered: bool, where: str) -> int:
    """CoNLL-2003 has its entities after its chunks, and GermEval its outer ones first."""
    others = [at for at in range(is_numbered, len(table[0])) if at != word_column]
    found = [at for at in others if 2 * sum(bool(TAG.fullmatch(x[at])) for x in table) > len(table)]
    if not found and len(others) > 1:
        raise InputError(
            f"{where}: no column holds tags such as O and B-person. Name the tags' position, "
            "from 0, with --config.data.label_column."
        )
    chosen = (found or others)[0 if is_numbered else -1]
    if len(found) > 1:
        logger.warning(
            f"{where}: the columns {' and '.join(map(str, found))} hold tags, and {chosen} is "
            "read. data.label_column chooses another."
        )
    return chosen
