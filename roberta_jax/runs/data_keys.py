"""The keys that a task and its reader get. Nothing here needs JAX."""

from typing import Any

from roberta_jax.runs.settings import Settings
from roberta_jax.text.augment.augmentation import method_named
from roberta_jax.text.augment.paraphrases import PARAPHRASES_COLUMN
from roberta_jax.text.readers.columns import ID_COLUMN

# Those that say where one file has its examples, and leave the examples as they are.
FILE_KEYS = ("data.layout", "data.sheet", "data.offsets")
COLUMN_KEYS = (
    *("data.text_columns", "data.label_column", "data.label_columns", "data.id_column"),
    *("data.header", "data.unread_columns", "data.label_joiner", "data.skip_blanks"),
    "data.corpus_columns",
)
# Those that no task needs to know.
_SHARED_KEYS = ("pack", "dev_share", "allow_dev_copies")


def data_keys(settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """The values, and the names of those that the user set."""
    keys = {key: x for key, x in settings.section("data").items() if key not in _SHARED_KEYS}
    given = [key for key in keys if settings.is_set(f"data.{key}")]
    if keys.get("id_column") == ID_COLUMN:  # No file has to have that one.
        given = [key for key in given if key != "id_column"]
    method = settings.values.get("augment.method")
    if method and method_named(method).reads_paraphrases:
        keys["paraphrases_column"] = PARAPHRASES_COLUMN
    return keys, given
