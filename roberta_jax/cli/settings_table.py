"""What `roberta-jax settings PRESET` shows in a terminal."""

import json
from collections.abc import Mapping
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

VALUE_WIDTH = 16


def show_settings(explained: Mapping[str, Mapping[str, Any]], file: TextIO) -> None:
    table = Table(
        Column("Key", no_wrap=True),
        Column("Value", max_width=VALUE_WIDTH, overflow="fold"),
        Column("Meaning", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
    )
    # A stage's settings would not fit in a cell, so they follow the table.
    stages = explained["stages"]["value"] if "stages" in explained else {}
    for key, entry in explained.items():
        value = [*stages] if key == "stages" else entry["value"]
        # As `Text`, so that brackets do not act as markup.
        table.add_row(Text(key), Text(_as_json(value)), Text(entry["meaning"]))
    Console(file=file).print(table)
    for name, changes in stages.items():
        for key, value in changes.items():
            print(f"stages.{name}.{key}={_as_json(value)}", file=file)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
