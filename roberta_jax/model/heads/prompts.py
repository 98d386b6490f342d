"""The texts that sentence-transformers' models put before their inputs."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.model.heads.head import Head
from roberta_jax.wording import choice_among

QUERY, DOCUMENT = "query", "document"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompted(Head):
    """What that library's two kinds of model both say about reading a text."""

    max_length: int | None = None
    lower_case: bool = False
    prompts: tuple[tuple[str, str], ...] = ()  # Each a name and a text.
    prompt_name: str | None = None  # Of the default one.

    @property
    def default_settings(self) -> Mapping[str, Any]:
        return {"data.max_length": self.max_length} if self.max_length else {}

    @property
    def prompt(self) -> str:
        return dict(self.prompts)[self.prompt_name] if self.prompt_name else ""

    def prompt_for(self, asked: str | None) -> str:
        """`asked` is a prompt's name or its text. A single word is taken for a name."""
        if asked is None:
            return self.prompt
        if not isinstance(asked, str):
            raise InputError(f"A prompt is a name or a text, not {asked!r:.40}.")
        named = {QUERY: "", DOCUMENT: ""} | dict(self.prompts)
        if re.fullmatch(r"[\w-]+", asked, re.ASCII) and asked not in named:
            raise InputError(f"The model has no prompt {asked!r}. {choice_among(asked, named)}")
        return named.get(asked, asked)
