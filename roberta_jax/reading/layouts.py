"""What a layout is, and the one place that chooses among them."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.reading.data_file import DataFile
from roberta_jax.wording import choice_among

if TYPE_CHECKING:
    from roberta_jax.reading.reader import Reader

Keys = Mapping[str, Any]


class Remark(NamedTuple):
    """What a layout says of one row, beside its examples or in their place."""

    what: str
    where: str
    skips: bool = False


def counted_remarks(remarks: Iterable[Remark]) -> list[str]:
    places = collections.defaultdict(list)
    for what, where, skips in remarks:
        places[f"Skipped {what}" if skips else what[0].upper() + what[1:]].append(where)
    return [f"{what}: {len(own):,}, first at {own[0]}." for what, own in places.items()]


class Layout(NamedTuple):
    name: str
    # Each takes the reader and the file. `match` gives the keys that the layout needs, or None.
    match: Callable[[Any, DataFile], Keys | None]
    read: Callable[[Any, DataFile], Iterable[Any]]
    is_general: bool = False  # It gives way to a special case of itself.
    joins_rows: bool = False  # An example may come from several rows.


def layout_named(name: str, layouts: Sequence[Layout]) -> Layout:
    by_name = {layout.name: layout for layout in layouts}
    if name not in by_name:
        raise InputError(f"data.layout is {name!r}. {choice_among(name, by_name)}")
    return by_name[name]


def choose_layout(reader: "Reader", data: DataFile) -> Keys:
    """The `layout` that fits, with its other keys. Refuses a file that none fits, or two."""
    layouts = [layout_named(reader.layout, reader.layouts)] if reader.layout else reader.layouts
    matches = [(x, keys) for x in layouts if (keys := x.match(reader, data)) is not None]
    matches = [(layout, keys) for layout, keys in matches if not layout.is_general] or matches
    if len(matches) == 1:
        return {"layout": matches[0][0].name, **matches[0][1]}
    if matches:
        names = " and ".join(layout.name for layout, _ in matches)
        raise InputError(f"{data.name} fits the layouts {names}. Name one as data.layout.")
    hidden = "".join(f" {column!r} {why}." for column, why in data.hidden.items())
    raise InputError(
        f"{data.name} does not fit {' or '.join(layout.name for layout in layouts)}.{hidden} See "
        "docs/reading.md, and check data.text_columns, data.label_column and data.layout."
    )


def if_so(holds: object) -> Keys | None:
    """The match of a layout that needs no keys."""
    return {} if holds else None


def labelled_only(examples: Sequence[Any], label: Callable[[Any], Any]) -> list[Any]:
    """Where no row has a label, the file is a test set, and all stay."""
    if all(label(example) is None for example in examples):
        return list(examples)
    return [
        Remark("rows without a label", x.where, skips=True) if label(x) is None else x
        for x in examples
    ]
