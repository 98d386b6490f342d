"""Articles between `<doc ...>` and `</doc>`, as WikiExtractor writes them by default."""

import html
import re
from collections.abc import Iterator

from roberta_jax.errors import InputError
from roberta_jax.text.readers.records import Record

DOC_TAG = re.compile(r'<doc id="[^"]*"[^>]*?(?: title="(.*)")?>\s*')


def read_articles(lines: Iterator[str], name: str) -> Iterator[Record]:
    """Each has a `title` and a `text`, as with WikiExtractor's `--json`."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not line.strip():
            continue
        where, body = f"{name}, line {number}", []
        if not (tag := DOC_TAG.fullmatch(line)):
            raise InputError(f"{where}: text outside <doc ...> and </doc>.")
        for _, line in numbered:
            if line.strip() == "</doc>" or DOC_TAG.fullmatch(line):
                break
            body.append(line)
        if line.strip() != "</doc>":
            raise InputError(f"{where}: this <doc> has no </doc>. Is the file cut short?")
        title = html.unescape(tag[1] or "")
        repeats_title = any(html.unescape(x).strip() == title for x in body[:1])
        yield Record({"title": title, "text": "".join(body[repeats_title:])}, where)
