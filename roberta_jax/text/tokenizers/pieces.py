"""Cut a very long line into pieces that have the same tokens as the whole."""

from collections.abc import Callable, Iterator

# Longer texts are encoded in pieces, because a token takes some hundred bytes meanwhile.
PIECE_CHARACTERS = 20_000
_SPACES_TRIED = 32


def pieces(
    line: str, limit: int, may_cut: Callable[[str, int], bool] = lambda line, at: True
) -> Iterator[str]:
    """Cut before a space where there is one, and if possible where `may_cut` agrees."""
    start = 0
    while len(line) - start > limit:
        spaces = _spaces_before(line, start, start + limit)
        last = next(spaces, start + limit)
        end = last if may_cut(line, last) else next((x for x in spaces if may_cut(line, x)), last)
        yield line[start:end]
        start = end
    yield line[start:]


def _spaces_before(line: str, start: int, stop: int) -> Iterator[int]:
    for _ in range(_SPACES_TRIED):
        if (stop := line.rfind(" ", start + 1, stop)) < 0:
            return
        yield stop
