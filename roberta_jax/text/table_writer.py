"""Write rows in the format they were read from."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from roberta_jax.text.readers.records import Row
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# What a spreadsheet would run: not a mention, a plain negative number, or a dash before a space.
_FORMULA = re.compile(r"[\t\r\n]*(=|@\S*[(|]|[+-](?![\d.,]*([eE][+-]?\d+)?$|[\s-]*\s[^(|]*$))")


class Defuser:
    """Keeps cells from being run as formulas."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, cell: str) -> str:
        if not _FORMULA.match(cell):
            return cell
        self._count += 1
        return f" {cell}"

    def report(self) -> None:
        if self._count:
            logger.warning(
                f"Put a space before {counted(self._count, 'cell')} that a spreadsheet would run."
            )


def format_rows(rows: Iterable[Row]) -> Iterator[str]:
    defuser = Defuser()
    for number, row in enumerate(rows):
        if row.delimiter is None:
            record = dict(zip(row.names or (), row.cells, strict=False))
            yield (json.dumps(record, ensure_ascii=False) if record else row.cells[0]) + "\n"
            continue
        for cells in [row.names, row.cells] if number == 0 and row.names else [row.cells]:
            yield _line([*map(defuser, cells)], row.delimiter.replace("\0", ","), row.quoted)
    defuser.report()


def _line(cells: Sequence[str], delimiter: str, quoted: bool) -> str:
    if not quoted and not any("\n" in cell or "\t" in cell for cell in cells):
        return delimiter.join(cells) + "\n"
    # A TSV file is read as quoted only if its header is.
    quoting: Any = csv.QUOTE_ALL if quoted and delimiter == "\t" else csv.QUOTE_MINIMAL
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerow(cells)
    return line.getvalue()
