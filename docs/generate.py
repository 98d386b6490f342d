"""Write docs/commands.md and the tables of docs/configuration.md from the code: `make docs`."""

import argparse
import collections
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from roberta_jax.cli.arguments import _MODEL, TAKES_OVERRIDES, build_parser
from roberta_jax.cli.examples import example
from roberta_jax.configs.meanings import GROUPS
from roberta_jax.runs.config import preset_names, resolve_settings

DOCS = Path(__file__).parent
# The share of presets that must agree on a value for it to be shown as the default.
MOST = 2 / 3

_NOT_IN_TABLES = ("help", "encoding")
_KEY_TABLE = re.compile(r"(<!-- make docs: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_INTRODUCTION = """\
# Commands

<!-- `make docs` writes this page from roberta_jax/cli. -->

This page lists every command and flag, as `roberta-jax COMMAND --help` does. Results go to standard
output as JSON, and everything else to standard error. `roberta-jax --version` prints the versions
of roberta-jax and JAX.

- A model is {model}.
- `--config.KEY=VALUE` changes a [setting](configuration.md), in all commands but {no_keys}.
- `--encoding` names the input files' encoding, if that is not UTF-8, in all but {no_encoding}."""


def pages() -> dict[Path, str]:
    configuration = DOCS / "configuration.md"
    return {
        DOCS / "commands.md": commands_page(),
        configuration: with_key_tables(configuration.read_text(encoding="utf-8")),
    }


def commands_page() -> str:
    parser = build_parser()
    flags = {_name(x): [action.dest for action in x._actions] for _, x in _subcommands(parser)}
    introduction = _INTRODUCTION.format(
        model=_MODEL,
        no_keys=_listed(name for name in flags if name not in TAKES_OVERRIDES),
        no_encoding=_listed(name for name in flags if "encoding" not in flags[name]),
    )
    return "\n\n".join([introduction, *_command_sections(parser, "##")]) + "\n"


def _command_sections(parser: argparse.ArgumentParser, level: str) -> Iterator[str]:
    for summary, command in _subcommands(parser):
        yield f"{level} {_name(command)}"
        yield f"{summary[0].upper()}{summary[1:].removesuffix('.')}."
        shown = textwrap.dedent(example(_name(command)).removeprefix("example:\n"))
        yield f"```sh\n{shown}\n```"
        own = [action for action in command._actions if action.dest not in _NOT_IN_TABLES]
        if any(action.option_strings or action.help for action in own):
            rows = [(f"`{_usage(action)}`", _description(action)) for action in own]
            yield _table(("Argument", "Meaning"), rows)
        yield from _command_sections(command, f"{level}#")


def _name(command: argparse.ArgumentParser) -> str:
    return command.prog.removeprefix("roberta-jax ")


def _subcommands(parser: argparse.ArgumentParser) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for listed in action._choices_actions:
                yield str(listed.help), action.choices[listed.dest]


def _usage(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    words = [*action.option_strings]
    if action.nargs != 0:
        words += value if isinstance(value, tuple) else [value]
    if action.nargs == "+":
        words.append("...")
    return f"[{' '.join(words)}]" if action.nargs == "?" else " ".join(words)


def _description(action: argparse.Action) -> str:
    parts = ["**required**"] if action.required and action.option_strings else []
    if action.choices:
        parts.append(_listed(action.choices))
    if action.help:
        parts.append(action.help.replace(_MODEL, "a model"))
    return "; ".join(parts)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def with_key_tables(page: str) -> str:
    """Fills in what lies between each pair of marks, and leaves the rest as it was written."""
    marked = [mark[2] for mark in _KEY_TABLE.finditer(page)]
    if sorted(marked) != sorted(GROUPS):
        raise ValueError(f"The page needs one pair of marks for each of {', '.join(GROUPS)}.")
    presets = {name: resolve_settings(name).values for name in preset_names()}
    return _KEY_TABLE.sub(lambda x: f"{x[1]}\n{_key_table(x[2], presets)}\n\n{x[3]}", page)


def _key_table(group: str, presets: Mapping[str, Mapping[str, Any]]) -> str:
    rows = []
    for key, meaning in GROUPS[group].items():
        values = {name: preset[key] for name, preset in presets.items() if key in preset}
        families = dict.fromkeys(name.partition(":")[0] for name in values)
        rows.append((f"`{key}`", _default([*values.values()]), meaning, ", ".join(families)))
    if group == "tasks":  # The heading of any other table says which presets have its keys.
        return _table(("Key", "Default", "Meaning", "Presets"), rows)
    return _table(("Key", "Default", "Meaning"), [row[:3] for row in rows])


def _default(values: Sequence[Any]) -> str:
    if all(value in (None, "", ()) for value in values):
        return ""
    ((usual, count),) = collections.Counter(values).most_common(1)
    if count < MOST * len(values) or usual in (None, "", ()):
        return "varies"
    text = str(usual).lower() if isinstance(usual, bool) else str(usual)
    return f"`{text}`" if count == len(values) else f"`{text}`\\*"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
