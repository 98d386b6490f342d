"""Choose a folder's tokenizer class, and gather the settings that Transformers would give it."""

import logging
from typing import Any

from tokenizers import AddedToken

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, read_json
from roberta_jax.text.tokenizers.framing import ROLES
from roberta_jax.text.tokenizers.pipelines import (
    BERT,
    CAMEMBERT,
    DEBERTA,
    DISTILBERT,
    GENERIC_CLASS,
    MPNET,
    ROBERTA,
    XLM_ROBERTA,
    Definition,
    Settings,
    added_by_id,
)
from roberta_jax.text.tokenizers.saving import SETTINGS_FILE, SPECIAL_TOKENS_FILE

logger = logging.getLogger(__name__)

MODEL_CONFIG_FILE = "config.json"
ADDED_TOKENS_FILE = "added_tokens.json"
# The two names of the list of a user's own special tokens.
EXTRA, ADDITIONAL = "extra_special_tokens", "additional_special_tokens"
# Own special tokens that have a name, such as `image_token`.
NAMED_EXTRA = "model_specific_special_tokens"

NAMED_CLASSES = {
    **{x.name: x for x in (ROBERTA, XLM_ROBERTA, CAMEMBERT, BERT, DISTILBERT, MPNET, DEBERTA)},
    # Only Transformers 4 has this class, and there it is BERT's.
    "ElectraTokenizer": BERT,
}
_GENERIC_NAMES = ("PreTrainedTokenizer", "TokenizersBackend")
_BY_MODEL_TYPE = {
    **dict.fromkeys(("roberta", "bart", "longformer"), ROBERTA.name),
    "xlm-roberta": XLM_ROBERTA.name,
    "camembert": CAMEMBERT.name,
    **dict.fromkeys(("bert", "electra"), BERT.name),
    # Transformers 5 adds segment ids, which this model ignores and which version 4's refuses.
    "distilbert": DISTILBERT.name,
    "mpnet": MPNET.name,
    "deberta-v2": DEBERTA.name,
}
_ALWAYS_GENERIC = ("modernbert", "xlm-roberta-xl")

_FOLLOWED = {
    *(key for named in NAMED_CLASSES.values() for key in named.defaults),
    *(EXTRA, ADDITIONAL, NAMED_EXTRA),
    *("tokenizer_class", "added_tokens_decoder", "split_special_tokens", "truncation_side"),
}
# Each would have Transformers take code, files or a vocabulary from elsewhere.
_REFUSED = ("fast_tokenizer_files", "fix_mistral_regex", "gguf_file", "init_inputs")
_REFUSED_INLINE = ("vocab", "merges", "post_processor")
# In Transformers 5 these change no id of a text or a pair.
_WITHOUT_EFFECT = """
    add_bos_token add_eos_token auto_map backend chat_template clean_up_tokenization_spaces
    do_basic_tokenize errors from_slow full_tokenizer_file is_local keep_accents legacy
    local_files_only max_len max_length merges_file model_max_length name_or_path never_split
    pad_to_multiple_of pad_token_type_id padding_side processor_class sp_model_kwargs
    special_tokens_map_file stride tokenizer_file trim_offsets truncation_strategy use_fast
    verbose vocab_file vocab_type
"""


def read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    content = read_json(path) if path.exists() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path.name} should hold a JSON object.")
    return content


def class_name(folder: Path, stored: Settings) -> str | None:
    """`AutoTokenizer`'s choice, or None if the folder gives it nothing to go by."""
    model = read_object(folder / MODEL_CONFIG_FILE)
    model_type = model.get("model_type")
    if model_type in _ALWAYS_GENERIC:
        return GENERIC_CLASS
    if declared := stored.get("tokenizer_class") or model.get("tokenizer_class"):
        name = declared.removesuffix("Fast")
        if name not in (*NAMED_CLASSES, *_GENERIC_NAMES):
            raise InputError(
                f"Its tokenizer_class is {declared}; supported: {', '.join(NAMED_CLASSES)} and "
                f"{GENERIC_CLASS}."
            )
        return name if name in NAMED_CLASSES else GENERIC_CLASS
    if model_type and model_type not in _BY_MODEL_TYPE:
        raise InputError(
            f"It names no tokenizer_class, and that of model_type {model_type!r} is not supported."
        )
    return _BY_MODEL_TYPE.get(model_type or "")


def gather_settings(folder: Path, stored: Settings, definition: Definition) -> dict[str, Any]:
    """From all the files. `added_tokens_decoder` becomes an `AddedToken` for each id."""
    settings = dict(stored)
    if ADDITIONAL in settings and not settings.get(EXTRA):
        settings[EXTRA] = settings.pop(ADDITIONAL)
    _collect_named_tokens(settings)
    if "added_tokens_decoder" in settings:
        added = {int(at): AddedToken(**x) for at, x in settings["added_tokens_decoder"].items()}
    else:
        _merge_special_tokens(settings, read_object(folder / SPECIAL_TOKENS_FILE))
        added = _older_added_tokens(folder, settings, definition)
    _check(settings, definition, folder)
    settings = {key: _with_tokens(value) for key, value in settings.items()}
    by_content = {token.content: token for token in added.values()}
    for role in filter(settings.get, ROLES):
        settings[role] = by_content.get(str(settings[role]), settings[role])
    return settings | {"added_tokens_decoder": added}


def _collect_named_tokens(settings: dict[str, Any]) -> None:
    named = {
        key: settings.pop(key)
        for key, value in [*settings.items()]
        if key.endswith("_token") and key not in ROLES and isinstance(value, str)
    }
    if isinstance(settings.get(EXTRA), dict):
        named |= settings.pop(EXTRA)
    if named:
        settings[NAMED_EXTRA] = named


def _merge_special_tokens(settings: dict[str, Any], special: Settings) -> None:
    def as_token(value: Any) -> Any:
        always: Settings = {"special": True}
        return AddedToken(**{**value, **always}) if isinstance(value, dict) else value

    for key, value in special.items():
        if key == EXTRA and isinstance(value, dict):
            settings.pop(EXTRA, None)
            settings[NAMED_EXTRA] = settings.get(NAMED_EXTRA, {}) | value
        elif key in (EXTRA, ADDITIONAL) and value is not None:
            earlier = (settings.get(EXTRA) or []) if key == EXTRA else []
            settings[key] = [*earlier, *map(as_token, value)]
        else:
            settings[key] = as_token(value)


def _older_added_tokens(
    folder: Path, settings: Settings, definition: Definition
) -> dict[int, AddedToken]:
    listed = [*map(settings.get, ROLES), *(settings.get(EXTRA) or ())]
    special = {str(token) for token in listed if token}
    added = {
        at: AddedToken(token, normalized=token not in special, special=token in special)
        for token, at in read_object(folder / ADDED_TOKENS_FILE).items()
    }
    return added | {at: AddedToken(**x) for at, x in added_by_id(definition).items()}


def _with_tokens(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_with_tokens, value)]
    if not isinstance(value, dict):
        return value
    if value.get("__type") == "AddedToken":
        return AddedToken(**{key: x for key, x in value.items() if key != "__type"})
    return {key: _with_tokens(x) for key, x in value.items()}


def _check(settings: Settings, definition: Definition, folder: Path) -> None:
    for key in filter(settings.get, _REFUSED + _REFUSED_INLINE):
        raise InputError(f"Its setting {key} is not supported.")
    if (code := settings.get("auto_map")) and (isinstance(code, list) or "AutoTokenizer" in code):
        raise InputError("Its auto_map names code of its own, which is never run here.")
    direction = (definition.get("truncation") or {}).get("direction", "right").lower()
    if (side := settings.get("truncation_side", direction)) != "right":
        raise InputError(
            f"Its truncation_side is {side!r}, but a long text always loses its end here. To "
            f'accept that, set it to "right" in {SETTINGS_FILE}.'
        )
    known = {*_FOLLOWED, *_REFUSED, *_REFUSED_INLINE, *_WITHOUT_EFFECT.split()}
    for key, value in settings.items():
        is_token = key.endswith("_token") and isinstance(_with_tokens(value), str | AddedToken)
        if key not in known and not is_token:
            logger.warning(f"The tokenizer in {folder} has the unknown setting {key}: not applied.")


def tokens_to_add(settings: Settings, present: list[AddedToken]) -> list[AddedToken]:
    """What Transformers adds to a pipeline. The order, not the stated ids, numbers new tokens."""
    stated = [token for _, token in sorted(settings["added_tokens_decoder"].items())]
    named = [
        *map(settings.get, ROLES),
        *(x for key, x in settings.items() if key.endswith("_token") and key not in ROLES),
        *(settings.get(NAMED_EXTRA) or {}).values(),
    ]
    named = [token for token in named if isinstance(token, str | AddedToken)]
    extra = settings.get(EXTRA, settings.get(ADDITIONAL)) or ()
    known, names = {*map(str, present + stated)}, {*map(str, named)}
    tokens = [*stated]
    for token in (*named, *extra):
        if str(token) not in known:
            tokens.append(AddedToken(token, special=True) if isinstance(token, str) else token)
    for token in tokens:
        if token.content in names:
            token.special = True
    return tokens
