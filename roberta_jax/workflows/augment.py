"""Write a file with augmented copies of its rows, for use elsewhere."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence

from roberta_jax.errors import InputError
from roberta_jax.runs.overrides import as_names
from roberta_jax.storage import PathLike, as_path, write_whole
from roberta_jax.tasks.tag.tagged_texts import holds_entities
from roberta_jax.text.augment.augmentation import Augmentation, warn_if_unspaced
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.conll import is_like_columns
from roberta_jax.text.readers.files import compression, data_lines, file_type
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.readers.tables import TABLE_TYPES, read_table
from roberta_jax.text.table_writer import format_rows


def augment(
    file: PathLike,
    out: PathLike | None = None,
    *,
    method: str = "aeda",
    copies: int = 1,
    alpha: float | None = None,
    seed: int = 0,
    text_columns: Sequence[str] = (),
    header: bool | None = None,
    encoding: str = "utf-8",
) -> None:
    """Write each row and then its copies, in the file's format, to `out` or standard output."""
    if copies < 1 or seed < 0:
        raise InputError("--copies must be at least 1, and --seed at least 0.")
    if out and as_path(out).exists():
        raise InputError(f"{out} exists. Choose another --out, or delete it.")
    if out and file_type(out) != file_type(file) and file_type(out) in TABLE_TYPES:
        raise InputError(f"`augment` keeps the format of {file}, so --out needs its extension.")
    if out and compression(out):
        raise InputError(f"`augment` does not compress, so {out} needs another extension.")
    if file_type(file) == ".parquet":
        raise InputError("`augment` writes text formats; save the file as JSON Lines or CSV.")
    if file_type(file) in TABLE_TYPES or text_columns:
        columns = (
            Columns(as_names(text_columns), header=header)
            if text_columns
            else Columns(["text"], ["text_pair"])
        )
        records = list(read_table(file, columns, encoding))
    else:
        records = list(_plain_lines(file, encoding))
    if not records:
        raise InputError(f"There is no text in {file}.")
    _refuse_entities(records)
    warn_if_unspaced([record.text(name) for record in records for name in record.values])
    lines = format_rows(_with_copies(records, Augmentation(method, copies, seed, alpha)))
    if out:
        write_whole(as_path(out), "".join(lines))
    else:
        sys.stdout.writelines(lines)


def _refuse_entities(records: Sequence[Record]) -> None:
    rows = [record.row.cells for record in records if record.row]
    if any(map(holds_entities, rows)) or is_like_columns([" ".join(map(str, x)) for x in rows]):
        raise InputError(
            f"{records[0].where}: this file has spans or tags, which would no longer fit its text. "
            "`finetune --config tag --config.augment.method=aeda` keeps them aligned."
        )


def _plain_lines(file: PathLike, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(data_lines(file, encoding), 1):
        text, where = line.rstrip("\n"), f"{file}, line {number}"
        if "\t" in text.strip():
            raise InputError(
                f"{where} has a tab, so it may hold a label. Name the text's column by its "
                "position from 0, as in --text-columns 1."
            )
        if text.strip():
            yield Record({"text": text}, where, Row(None, [text], {"text": 0}))


def _with_copies(records: Iterable[Record], augmentation: Augmentation) -> Iterator[Row]:
    for (number, record), copy in itertools.product(
        enumerate(records), range(1 + augmentation.copies)
    ):
        assert record.row
        cells = list(record.row.cells)
        if rewrite := augmentation.rewrite(number, copy):
            for field, (name, position) in enumerate(record.row.positions.items()):
                cells[position] = rewrite(record.text(name), field)
        yield record.row._replace(cells=cells)
