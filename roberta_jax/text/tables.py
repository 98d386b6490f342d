"""Read chosen columns from CSV, TSV, JSON Lines and Parquet files."""

import csv
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_path
from roberta_jax.text.files import MAX_LINE_CHARACTERS, file_type, read_lines
from roberta_jax.text.records import Record, Row, parse_object

logger = logging.getLogger(__name__)

JSON_LINES_TYPES = (".jsonl", ".ndjson", ".json")
SPREADSHEET_TYPES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
TABLE_TYPES = (".csv", ".tsv", ".parquet", *JSON_LINES_TYPES, *SPREADSHEET_TYPES)
MAX_LINES_ABOVE_HEADER = 20

# How a spreadsheet writes a TSV cell that holds a quotation mark.
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')


@dataclasses.dataclass(frozen=True)
class Columns:
    """Names, or positions from 0. A record's fields are called as they are spelled here."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    # None: there is a header unless every required column is a position.
    header: bool | None = None
    # Other names to look for when a column is not there under its own.
    aliases: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # For files known not to come from a spreadsheet: no TSV cell is ever unquoted.
    verbatim: bool = False

    @property
    def has_header(self) -> bool:
        if self.header is not None:
            return self.header
        return not all(column.isdecimal() for column in self.required)

    def matching(self, column: str, names: Sequence[str], keyed: bool = False) -> list[int]:
        """`keyed` says that the names are JSON keys, where even a number is a name."""
        if column.isdecimal() and not (keyed and column in names):
            return [int(column)] if int(column) < len(names) else []
        for wanted in (column, *self.aliases.get(column, ())):
            for spelling in (str, _plain):
                if found := [at for at, x in enumerate(names) if spelling(x) == spelling(wanted)]:
                    return found
        return []

    def locate(self, names: Sequence[str], where: str, keyed: bool = False) -> dict[str, int]:
        found = {}
        for column in (*self.required, *self.optional):
            matches = self.matching(column, names, keyed)
            if len(matches) > 1:
                raise InputError(f"{where}: {len(matches)} columns are called {column!r}.")
            if matches:
                found[column] = matches[0]
            elif column in self.required:
                listed = ", ".join(f"{name!r:.40}" for name in names[:30])
                raise InputError(
                    f"{where}: no column {column!r} among {listed}. Choose columns, by name or "
                    "by position from 0, with data.text_columns and data.label_column."
                )
        return found


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


@dataclasses.dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool

    def split(self, line: str) -> list[str]:
        if self.quoted:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        return line.rstrip("\n").split(self.delimiter)


# In a TSV file quotation marks are ordinary text, unless even the header is quoted.
_TSV_DIALECTS = (_Dialect("\t", False), _Dialect("\t", True))
_CSV_DIALECTS = (_Dialect(",", True), _Dialect(";", True), _Dialect("\t", True))


def read_table(path: PathLike, columns: Columns, encoding: str = "utf-8") -> Iterator[Record]:
    """The extension gives the format; an unknown one means TSV."""
    kind = file_type(path)
    if kind in SPREADSHEET_TYPES:
        raise InputError(f'{path} is a spreadsheet. Use "Save As" and choose "CSV UTF-8".')
    if kind == ".parquet":
        return _read_parquet(path, columns)
    if kind in JSON_LINES_TYPES:
        return read_json_lines(read_lines(path, encoding), str(path), columns)
    dialects = _CSV_DIALECTS if kind == ".csv" else (*_TSV_DIALECTS, *_CSV_DIALECTS[:2])
    return _read_delimited(read_lines(path, encoding), str(path), columns, dialects)


def read_json_lines(lines: Iterable[str], name: str, columns: Columns) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            where = f"{name}, line {number}"
            values = parse_object(line, where, "JSON Lines has one object on each line.").values
            yield keyed_record(values, columns, where)


def keyed_record(values: Mapping[str, Any], columns: Columns, where: str) -> Record:
    names = list(values)
    return _record(Row(names, [*values.values()], columns.locate(names, where, keyed=True)), where)


def _record(row: Row, where: str) -> Record:
    return Record({column: row.cells[at] for column, at in row.positions.items()}, where, row)


def _read_parquet(path: PathLike, columns: Columns) -> Iterator[Record]:
    import pyarrow.parquet  # Slow to import and seldom needed.

    try:
        with as_path(path).open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            names = table.schema_arrow.names
            stored = {column: names[at] for column, at in columns.locate(names, str(path)).items()}
            batches = table.iter_batches(batch_size=256, columns=sorted(set(stored.values())))
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                values = {column: row[name] for column, name in stored.items()}
                yield Record(values, f"{path}, row {number}")
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _read_delimited(
    lines: Iterator[str], name: str, columns: Columns, dialects: Sequence[_Dialect]
) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    opening = list(itertools.islice(lines, MAX_LINES_ABOVE_HEADER + 1))
    skipped, dialect = _find_first_row(opening, columns, dialects)
    rows = _rows(itertools.chain(opening[skipped:], lines), name, skipped + 1, dialect)
    if not (first := next(rows, None)):
        return
    where, names = first
    located = columns.locate(names, where)
    width = len(names)
    for where, cells in rows if columns.has_header else itertools.chain([first], rows):
        if any(cell.strip() for cell in cells[width:]):
            if dialect.quoted or width != 2 or located[columns.required[0]] != 1:
                raise InputError(
                    f"{where}: {len(cells)} fields where the first row has {width}. A field that "
                    f"holds {dialect.delimiter!r} needs a CSV file and quotation marks."
                )
            logger.warning(f"{where}: kept a second tab as part of the text.")
            cells = [cells[0], "\t".join(cells[1:])]
        if len(cells) < width and any(cell.strip() for cell in names[len(cells) :]):
            raise InputError(f"{where}: {len(cells)} fields where the first row has {width}.")
        cells += [""] * (width - len(cells))
        if not dialect.quoted and not columns.verbatim:
            cells = [_unescape(cell) for cell in cells]
        header = names if columns.has_header else None
        yield _record(Row(header, cells, located, dialect.delimiter), where)


def _find_first_row(
    opening: Sequence[str], columns: Columns, dialects: Sequence[_Dialect]
) -> tuple[int, _Dialect]:
    """Look past a title for the line and delimiter that show every required column."""
    filled = [index for index, line in enumerate(opening) if line.strip(" \t\n,;")]
    if not filled:
        return 0, dialects[0]
    by_name = not all(column.isdecimal() for column in columns.required)
    for index in filled if by_name and columns.has_header else filled[:1]:
        for dialect in dialects:
            names = dialect.split(opening[index])
            if all(columns.matching(column, names) for column in columns.required):
                return index, dialect
    return filled[0], max(dialects, key=lambda dialect: len(dialect.split(opening[filled[0]])))


def _rows(
    lines: Iterator[str], name: str, first_number: int, dialect: _Dialect
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row that is not blank, with the line on which it begins."""
    if not dialect.quoted:
        for number, line in enumerate(lines, first_number):
            if line.strip():
                yield f"{name}, line {number}", dialect.split(line)
        return
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    number = first_number
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"{name}, line {number}", cells
            number = first_number + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: unbalanced quotation marks ({error}). In a quoted field, "
            'write " as "".'
        ) from None


def _unescape(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _ESCAPED_CELL.fullmatch(cell) else cell
