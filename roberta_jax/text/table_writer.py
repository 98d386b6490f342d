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
_FORMULA = re.compile(r"=|@\S*[(|]|[+-](?![\d.,]*$|[\s-]*\s[^(|]*$)")


def format_rows(rows: Iterable[Row]) -> Iterator[str]:
    defused = 0
    for number, row in enumerate(rows):
        if row.delimiter is None:
            record = dict(zip(row.names or (), row.cells, strict=False))
            yield (json.dumps(record, ensure_ascii=False) if record else row.cells[0]) + "\n"
            continue
        for cells in [row.names, row.cells] if number == 0 and row.names else [row.cells]:
            safe = [f" {cell}" if _FORMULA.match(cell) else cell for cell in cells]
            defused += sum(a != b for a, b in zip(safe, cells, strict=True))
            yield _line(safe, row.delimiter.replace("\0", ","), row.quoted)
    if defused:
        logger.warning(
            f"Put a space before {counted(defused, 'cell')} that a spreadsheet would run."
        )


def _line(cells: Sequence[str], delimiter: str, quoted: bool) -> str:
    if not quoted and not any("\n" in cell or "\t" in cell for cell in cells):
        return delimiter.join(cells) + "\n"
    # A TSV file is read as quoted only if its header is.
    quoting: Any = csv.QUOTE_ALL if quoted and delimiter == "\t" else csv.QUOTE_MINIMAL
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerow(cells)
    return line.getvalue()
