"""For messages to the user."""


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def summarized(error: BaseException) -> str:
    """A library's error in one line."""
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300]
