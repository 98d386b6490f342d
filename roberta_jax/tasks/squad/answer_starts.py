"""Where in its context an answer begins, when `answer_start` may be wrong."""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

# A wrong start means an occurrence this near, if every other one is this many times as far.
NEAR_CHARACTERS, FARTHER = 10, 10

Unit = Callable[[str], int]
# The ways in which tools measure the text before an answer. Browsers count UTF-16 units.
_UNITS: tuple[Unit, ...] = (
    len,
    lambda text: len(text.encode("utf-16-le")) // 2,
    lambda text: len(text.encode()),
    lambda text: len(text) - text.count("\r\n"),
    lambda text: len(text) + text.count("\n"),
)


class Claim(NamedTuple):
    """That `context` has `text` at `start`."""

    context: str
    text: str
    start: int

    def places(self) -> list[int]:
        """Every occurrence, the nearest to `start` first."""
        found = re.finditer(f"(?={re.escape(self.text)})", self.context) if self.text else ()
        return sorted((x.start() for x in found), key=lambda place: abs(place - self.start))

    def place_in(self, unit: Unit) -> int | None:
        """The occurrence that is exactly `start` such units into the context."""
        places = sorted(self.places())
        at = bisect.bisect_left(places, self.start, key=lambda place: unit(self.context[:place]))
        return next((x for x in places[at : at + 1] if unit(self.context[:x]) == self.start), None)

    def only_likely_place(self) -> int | None:
        places = self.places()
        if len(places) > 1:
            nearest, second = (abs(place - self.start) for place in places[:2])
            if self.start < 0 or nearest > NEAR_CHARACTERS or second < FARTHER * nearest:
                return None
        return next(iter(places), None)


def exact_starts(claims: Sequence[Claim]) -> list[int | None]:
    """In characters; None where no unit fits. The unit that most of the file fits goes first."""
    if all(x.text and x.start >= 0 and x.context.startswith(x.text, x.start) for x in claims):
        return [claim.start for claim in claims]
    by_unit = [[claim.place_in(unit) for claim in claims] for unit in _UNITS]
    by_unit.sort(key=lambda places: places.count(None))
    by_claim = zip(*by_unit, strict=True)
    return [next((x for x in places if x is not None), None) for places in by_claim]
