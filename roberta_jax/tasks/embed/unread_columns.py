"""Point out a column that would change what the pairs mean, if it were read."""

import logging
import re

from roberta_jax.text.readers.records import Row

logger = logging.getLogger(__name__)

_LIKE_A_SCORE = re.compile(
    r"-?[0-5]([.,]\d+)?|true|false|yes|no|(not_)?entailment|neutral|contradiction", re.IGNORECASE
)
_LIKE_NEGATIVES = re.compile(r"(^|[\W_])neg(atives?)?($|[\W_\d])", re.IGNORECASE)


class UnreadColumns:
    def __init__(self) -> None:
        # Each one's cells, or None once a cell is no score.
        self._cells: dict[str, list[str] | None] = {}

    def note(self, row: Row) -> None:
        for at in sorted(set(range(len(row.cells))).difference(row.positions.values())):
            name, cell = column_name(row, at), str(row.cells[at]).strip()
            # The first row is passed over, because it may be a header that is not known as one.
            if name not in self._cells:
                self._cells[name] = []
            elif (cells := self._cells[name]) is not None and _LIKE_A_SCORE.fullmatch(cell):
                cells.append(cell)
            else:
                self._cells[name] = None

    def warn(self, source: str, has_scores: bool) -> None:
        for name, cells in self._cells.items():
            if not has_scores and cells and 1 < len(set(cells)) < len(cells):
                logger.warning(
                    f"{source}: column {name} may hold scores, but every pair is taken to belong "
                    "together. If it does, name it in data.label_column."
                )
            elif _LIKE_NEGATIVES.search(name):
                logger.warning(
                    f"{source}: column {name} is not read. If it holds hard negatives, name it in "
                    "data.text_columns, after the pair's two."
                )


def column_name(row: Row, at: int) -> str:
    return repr(row.names[at]) if row.names else str(at)
