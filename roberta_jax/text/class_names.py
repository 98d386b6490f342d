"""When two labels are one class."""

import functools
import re
import unicodedata

MAX_CLASSES = 10_000
_NEEDLESS_ZEROS = re.compile(r"([+-]?\d+)\.0+")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_ODD_SPACE = re.compile(r"[^\S\t\n]")


def tidy(label: str) -> str:
    """Without the differences that nobody can see."""
    return _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", _INVISIBLE.sub("", label))).strip()


def plain_name(label: str) -> str:
    plain = " ".join(unicodedata.normalize("NFKC", tidy(label)).split())
    return whole[1] if (whole := _NEEDLESS_ZEROS.fullmatch(plain)) else plain


@functools.lru_cache(maxsize=2 * MAX_CLASSES)
def same_name(label: str) -> str:
    """Labels that are equal under this function are one class."""
    return plain_name(label).casefold()
