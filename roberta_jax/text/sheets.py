"""Write any number of rows as CSV, TSV, JSON Lines or Parquet."""

import codecs
import csv
import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, writing_whole
from roberta_jax.text.readers.files import compression, file_type
from roberta_jax.text.table_writer import Defuser

JSON_LINES = (".jsonl", ".ndjson")
SHEET_TYPES = (".csv", ".tsv", ".parquet", *JSON_LINES)

Cells = Mapping[str, Any]


def check_sheet_name(path: Path, flag: str) -> None:
    if compression(path) or file_type(path) not in SHEET_TYPES:
        raise InputError(f"{flag} {path} should end in .csv, .tsv, .jsonl or .parquet.")


@dataclasses.dataclass(frozen=True)
class Sheet:
    path: Path
    names: Sequence[str]
    # Arrow's type for each column, in a Parquet file; see `column_types`.
    types: Cells = dataclasses.field(default_factory=dict)
    csv_delimiter: str = ","
    has_byte_order_mark: bool = False

    def write(self, chunks: Iterable[Sequence[Cells]]) -> None:
        kind = file_type(self.path)
        with writing_whole(self.path) as file:
            if kind == ".parquet":
                self._write_parquet(chunks, file)
            elif kind in JSON_LINES:
                file.writelines(_bytes(f"{as_json(x)}\n") for chunk in chunks for x in chunk)
            else:
                self._write_delimited(chunks, file, "\t" if kind == ".tsv" else self.csv_delimiter)

    def _write_delimited(
        self, chunks: Iterable[Sequence[Cells]], file: IO[bytes], delimiter: str
    ) -> None:
        file.write(codecs.BOM_UTF8 * self.has_byte_order_mark)
        text, defuser = codecs.getwriter("utf-8")(file, "backslashreplace"), Defuser()
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow(map(defuser, self.names))
        for chunk in chunks:
            writer.writerows([defuser(_text(row.get(x))) for x in self.names] for row in chunk)
        defuser.report()

    def _write_parquet(self, chunks: Iterable[Sequence[Cells]], file: IO[bytes]) -> None:
        import pyarrow.parquet  # Slow to import and seldom needed.

        def column(cells: list[Any], kind: Any) -> Any:
            if kind == pyarrow.string():
                cells = [None if _is_missing(x) else _bytes(_text(x)) for x in cells]
            return pyarrow.array(cells, kind, from_pandas=True)

        schema = pyarrow.schema((x, self.types.get(x, pyarrow.string())) for x in self.names)
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for chunk in chunks:
                columns = [column([row.get(x.name) for row in chunk], x.type) for x in schema]
                writer.write_batch(pyarrow.record_batch(columns, schema=schema))


def column_types(chunks: Iterable[Sequence[Cells]]) -> dict[str, Any]:
    """Arrow's type for all of each column's cells. Where they have none in common, it is text."""
    import pyarrow

    types: dict[str, Any] = {}
    for chunk in chunks:
        for name in {name for row in chunk for name in row}:
            try:
                found = pyarrow.array([row.get(name) for row in chunk], from_pandas=True).type
                both = [pyarrow.schema({name: x}) for x in (found, types.get(name, found))]
                kind = pyarrow.unify_schemas(both, promote_options="permissive").types[0]
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                kind = pyarrow.string()
            types[name] = kind
    # Parquet cannot hold an object without fields.
    return {name: pyarrow.string() if "struct<>" in str(x) else x for name, x in types.items()}


def as_json(value: Any) -> str:
    return json.dumps(_without_nan(value), ensure_ascii=False, default=str)


def _without_nan(value: Any) -> Any:
    """JSON has none, and it is how pandas writes a missing value."""
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_without_nan, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _text(cell: Any) -> str:
    if _is_missing(cell):
        return ""
    return as_json(cell) if isinstance(cell, bool | list | dict) else str(cell)


def _bytes(text: str) -> bytes:
    """JSON input may hold half of a surrogate pair, in a column that nothing else reads."""
    return text.encode(errors="backslashreplace")
