"""Cells such as `billing,delivery`: whether they hold several labels, and where to cut them."""

import collections
import logging
import re
from collections.abc import Collection, Mapping, Sequence

from roberta_jax.errors import InputError
from roberta_jax.text.class_names import same_name

logger = logging.getLogger(__name__)

# doccano joins with `#`, in which a name such as `C#` may also end.
_JOINERS = {",": "[,，]", ";": "[;；]", "|": r"\|", "\n": "\n", "#": "#(?!#|$)"}
_ENCLOSED = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_QUOTED = re.compile(r'"[^"]*,[^"]*"')  # A spreadsheet's TSV file has this around a comma.
_DECIMAL = re.compile(r"[+-]?\d*,\d+")


class _Cut:
    """What cutting different cells at one joiner gives."""

    def __init__(self, cells: Collection[str], joiner: str) -> None:
        self.joiner = joiner
        self.parts = {cell: _split(cell, joiner) for cell in cells}
        names = {cell: tuple(map(same_name, parts)) for cell, parts in self.parts.items()}
        self.joined = {cell: own for cell, own in names.items() if len(set(own)) > 1}
        different = set(names.values())
        orders = collections.Counter(map(frozenset, different))
        # `a,b` is several labels if `a` and `b` are labels too, or if `b,a` is one.
        self.sure = [
            cell
            for cell, own in self.joined.items()
            if all((name,) in different for name in own) or orders[frozenset(own)] > 1
        ]
        uses = collections.Counter(name for own in different for name in set(own))
        self.related = [x for x, own in self.joined.items() if any(uses[name] > 1 for name in own)]

    @property
    def is_plain(self) -> bool:
        return 2 * len(self.sure) > len(self.joined)

    @property
    def doubtful(self) -> list[str]:
        """In `Arts, music` or `Lyon, France` a part keeps its place; a label does not."""
        firsts = {own[0] for own in self.joined.values()}
        return self.sure or [cell for cell, own in self.joined.items() if firsts & {*own[1:]}]

    @property
    def evidence(self) -> tuple[int, int, int]:
        return len(self.sure), len(self.related), len(self.joined)


def are_joined(first_seen: Mapping[str, str]) -> bool:
    """Takes where each different cell first occurs. Refuses cells that could be read both ways."""
    bare = _bare(first_seen)
    where = {bare[cell]: place for cell, place in first_seen.items()}
    cut = _likeliest_cut(where)
    are_decimals = all(map(_DECIMAL.fullmatch, cut.joined))
    if cut.is_plain and not are_decimals:
        return True
    if doubtful := cut.doubtful:
        raise InputError(
            f"{where[doubtful[0]]}: {doubtful[0]!r:.60} may join several labels. Set "
            "data.multi_label to true if it does, or to false if it is one class"
            f"{'; for numbers set data.regression=true' * are_decimals}."
        )
    if cut.related and not are_decimals:
        logger.warning(
            f"{where[cut.related[0]]}: {cut.related[0]!r:.60} is read as one class. If it joins "
            "several labels, set data.multi_label=true."
        )
    return False


def cut_cells(cells: Collection[str], are_all_joined: bool) -> dict[str, list[str]]:
    """Each cell's labels. In a file that also has lists, only a plain case is cut."""
    labels = {cell: [text] if text else [] for cell, text in _bare(cells).items()}
    while True:  # People who type labels do not keep to one joiner.
        cut = _likeliest_cut({label for own in labels.values() for label in own})
        if not (cut.is_plain or (are_all_joined and cut.joined)):
            return labels
        logger.info(f"Labels are cut at {cut.joiner!r}, as in {min(cut.joined)!r:.60}.")
        labels = {cell: [x for y in own for x in cut.parts[y]] for cell, own in labels.items()}
        are_all_joined = False


def cut_into_known(cells: Collection[str], known: Sequence[str]) -> dict[str, list[str]]:
    """For a model that has its labels. What cannot be made of those is cut as finely as it can."""
    names = {same_name(label) for label in known}

    def unknown(labels: list[str]) -> int:
        return sum(len(label) for label in labels if same_name(label) not in names)

    def labels_in(text: str) -> list[str]:
        if not unknown([text]):
            return [text] if text else []
        ways = (_split(text, joiner) for joiner in _JOINERS)
        finer = [[x for y in parts for x in labels_in(y)] for parts in ways if parts != [text]]
        return min(finer, key=lambda labels: (unknown(labels), len(labels)), default=[text])

    bare = _bare(cells)
    return {cell: labels_in(bare[cell] if unknown([cell]) else cell) for cell in cells}


def _likeliest_cut(cells: Collection[str]) -> _Cut:
    return max((_Cut(cells, joiner) for joiner in _JOINERS), key=lambda cut: cut.evidence)


def _split(cell: str, joiner: str) -> list[str]:
    return [*filter(None, map(str.strip, re.split(_JOINERS[joiner], cell)))]


def _bare(cells: Collection[str]) -> dict[str, str]:
    """Databases write a list as `{a,b}` or `[a, b]`, without quotation marks."""
    are_enclosed = all(map(_ENCLOSED.fullmatch, cells))
    return {x: x[1:-1].strip() if are_enclosed or _QUOTED.fullmatch(x) else x for x in cells}
