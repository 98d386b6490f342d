"""Build a tokenizer from each form in which one is published, as `AutoTokenizer` would."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import AddedToken

from roberta_jax.errors import InputError
from roberta_jax.migrations.tokenizers import read_first_release
from roberta_jax.storage import Path, read_json
from roberta_jax.text.tokenizers.framing import BOS, EOS, MASK, ROBERTA_CONTROLS, ROLES, UNK
from roberta_jax.text.tokenizers.pipelines import (
    BERT,
    CAMEMBERT,
    DEBERTA,
    DISTILBERT,
    MPNET,
    ROBERTA,
    XLM_ROBERTA,
    Definition,
    NamedClass,
    Settings,
    Vocabulary,
)
from roberta_jax.text.tokenizers.saving import (
    BPE_FILES,
    SETTINGS_FILE,
    SPECIAL_TOKENS_FILE,
    TOKENIZER_FILE,
    WORDPIECE_FILE,
)
from roberta_jax.text.tokenizers.settings import (
    ADDED_TOKENS_FILE,
    ADDITIONAL,
    NAMED_CLASSES,
    class_name,
    gather_settings,
    read_object,
    tokens_to_add,
)
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

SENTENCEPIECE_FILE, DEBERTA_FILE = "sentencepiece.bpe.model", "spm.model"
# Each class's vocabulary, where there is no tokenizer.json.
_OWN_FILES = {
    ROBERTA.name: BPE_FILES,
    XLM_ROBERTA.name: (SENTENCEPIECE_FILE,),
    CAMEMBERT.name: (SENTENCEPIECE_FILE,),
    **dict.fromkeys((BERT.name, DISTILBERT.name, MPNET.name), (WORDPIECE_FILE,)),
    DEBERTA.name: (DEBERTA_FILE,),
}
VOCABULARY_FILES = (*BPE_FILES, SENTENCEPIECE_FILE, WORDPIECE_FILE, DEBERTA_FILE)
SETTINGS_FILES = (SETTINGS_FILE, SPECIAL_TOKENS_FILE, ADDED_TOKENS_FILE)
# All that may be read, apart from the model's config.json.
TOKENIZER_FILES = (TOKENIZER_FILE, *VOCABULARY_FILES, *SETTINGS_FILES)

_CAMEMBERT_UNUSED = ("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED")


def read_tokenizer(folder: Path) -> Tokenizer:
    if not any((folder / name).exists() for name in (TOKENIZER_FILE, *VOCABULARY_FILES)):
        names = ", ".join((TOKENIZER_FILE, *VOCABULARY_FILES))
        raise InputError(f"{folder} holds no tokenizer: none of {names}.")
    try:
        return _read(folder)
    except Exception as error:  # The tokenizers library raises nothing more specific.
        cause = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read the tokenizer in {folder}: {cause}") from None


def _read(folder: Path) -> Tokenizer:
    stored, definition = (read_object(folder / x) for x in (SETTINGS_FILE, TOKENIZER_FILE))
    read_current = functools.partial(_from_files, folder, definition)
    if earlier := read_first_release(folder, stored, definition, read_current):
        return earlier
    tokenizer = read_current(stored)
    if tokenizer.has_dropout:
        raise InputError(f"The dropout in its {TOKENIZER_FILE} would make ids random.")
    return tokenizer


def _from_files(folder: Path, definition: Definition, stored: Settings) -> Tokenizer:
    name = class_name(folder, stored)
    settings = gather_settings(folder, stored, definition)
    if name in NAMED_CLASSES:
        return _named(NAMED_CLASSES[name], folder, definition, settings)
    if definition:
        return _generic(folder, settings, is_declared=name is not None)
    for candidate, files in _OWN_FILES.items():
        if name is None and (folder / files[0]).exists():
            return _named(NAMED_CLASSES[candidate], folder, definition, settings)
    raise InputError(f"Its tokenizer_class, {name}, needs {TOKENIZER_FILE}.")


def _generic(folder: Path, settings: Settings, is_declared: bool) -> Tokenizer:
    backend = tokenizers.Tokenizer.from_buffer((folder / TOKENIZER_FILE).read_bytes())
    if backend.padding:
        settings = {"pad_token": backend.padding["pad_token"], **settings}
    backend.add_tokens(tokens_to_add(settings, [*backend.get_added_tokens_decoder().values()]))
    # A tokenizer.json by itself, fresh from a trainer, does not say how to frame a text.
    if not is_declared and not backend.num_special_tokens_to_add(False):
        for named in (BERT, ROBERTA):
            if None not in (backend.token_to_id(named.defaults[x]) for x in named.framed_by):
                named.frame(backend, named.defaults)
    return _described(backend, settings)


def _named(
    named: NamedClass, folder: Path, definition: Definition, settings: Settings
) -> Tokenizer:
    settings = {**named.defaults, **settings}
    if definition:
        vocabulary = Vocabulary.of(definition)
    elif missing := [name for name in _OWN_FILES[named.name] if not (folder / name).exists()]:
        raise InputError(f"Its tokenizer_class, {named.name}, needs {' and '.join(missing)}.")
    elif named is ROBERTA:
        vocabulary = _read_bpe(folder)
    elif named.kind == "WordPiece":
        vocabulary = _read_wordpiece(folder)
    elif named is DEBERTA:
        model = _unigram_model((folder / DEBERTA_FILE).read_bytes(), DEBERTA_FILE)
        vocabulary = _scored(model, [(piece.piece, piece.score) for piece in model.pieces])
        settings |= {ADDITIONAL: _controls(model), "unk_id": model.trainer_spec.unk_id}
    else:
        serialized = (folder / SENTENCEPIECE_FILE).read_bytes()
        vocabulary, settings[ADDITIONAL] = _read_sentencepiece(serialized, named, settings)
    if vocabulary.kind != named.kind:
        raise InputError(
            f"Its tokenizer_class, {named.name}, is for {named.kind}, but {TOKENIZER_FILE} holds "
            f"{vocabulary.kind}. Name PreTrainedTokenizerFast in {SETTINGS_FILE}."
        )
    if named is CAMEMBERT:
        if isinstance(mask := settings["mask_token"], str):
            settings["mask_token"] = AddedToken(mask, lstrip=True, special=True)
        if settings.get(ADDITIONAL) is None:
            settings[ADDITIONAL] = _CAMEMBERT_UNUSED
    return _built(named, vocabulary, settings)


def _built(named: NamedClass, vocabulary: Vocabulary, settings: Settings) -> Tokenizer:
    settings = {"added_tokens_decoder": {}, **named.defaults, **settings}
    for key, default in named.defaults.items():
        if isinstance(default, bool) and not isinstance(settings[key], bool):
            raise InputError(f"Its {key} should be true or false.")
    for role in named.framed_by:
        if not settings[role]:
            raise InputError(f"It has no {role}.")
    backend = named.pipeline(vocabulary, settings)
    backend.add_tokens(tokens_to_add(settings, []))
    named.frame(backend, settings)
    return _described(backend, settings)


def _described(backend: tokenizers.Tokenizer, settings: Settings) -> Tokenizer:
    if settings.get("split_special_tokens"):
        _mark_once_special(backend)
    return Tokenizer(
        backend,
        {role: str(settings[role]) for role in ROLES if settings.get(role)},
        gives_segments="token_type_ids" in settings.get("model_input_names", ()),
        splits_special=bool(settings.get("split_special_tokens")),
    )


def _mark_once_special(backend: tokenizers.Tokenizer) -> None:
    """The library also splits a token that one file calls special and a later one does not."""
    for token in backend.get_added_tokens_decoder().values():
        found = []
        for splits in (True, False):
            backend.encode_special_tokens = splits
            found.append(backend.encode(f"{token} {token}", add_special_tokens=False).ids)
        if found[0] != found[1] and not token.special:
            backend.add_special_tokens([token])


def _read_bpe(folder: Path) -> Vocabulary:
    vocabulary, merges = (folder / name for name in BPE_FILES)
    lines = merges.read_bytes().decode().splitlines()
    pairs = (line.split(" ") for line in lines if line and not line.startswith("#version"))
    return Vocabulary("BPE", read_json(vocabulary), tuple((a, b) for a, b in pairs))


def _read_wordpiece(folder: Path) -> Vocabulary:
    lines = (folder / WORDPIECE_FILE).read_bytes().decode().removesuffix("\n").split("\n")
    # As the tokenizers library reads it, to which four of Python's spaces are none.
    tokens = (re.sub(r"[^\S\x1c-\x1f]+$", "", line) for line in lines)
    return Vocabulary("WordPiece", {token: at for at, token in enumerate(tokens)})


def _read_sentencepiece(
    serialized: bytes, named: NamedClass, settings: Settings
) -> tuple[Vocabulary, list[str]]:
    """The pieces, numbered as fairseq did for this class, and the model's control pieces."""
    model = _unigram_model(serialized, SENTENCEPIECE_FILE)
    if [piece.piece for piece in model.pieces[:3]] != [UNK, BOS, EOS]:
        raise InputError(f"{SENTENCEPIECE_FILE} should begin with {UNK}, {BOS} and {EOS}.")
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    bos, eos, unk, _, pad, _, mask = ((str(settings[role]), 0.0) for role in ROLES)
    if named is CAMEMBERT:
        no_bos, no_eos, no_unk = zip(_CAMEMBERT_UNUSED, (0.0, 0.0, -100.0), strict=True)
        tokens = [no_bos, pad, no_eos, unk, no_unk, *pieces[1:], mask]
    else:
        tokens = [bos, pad, eos, unk, *pieces[3:], mask]
    return _scored(model, tokens), _controls(model)


def _unigram_model(serialized: bytes, file: str) -> Any:
    from sentencepiece import sentencepiece_model_pb2

    model: Any = sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise InputError(f"The model_type of {file} should be unigram.")
    return model


def _scored(model: Any, tokens: list[tuple[str, float]]) -> Vocabulary:
    return Vocabulary("Unigram", tokens, character_map=model.normalizer_spec.precompiled_charsmap)


def _controls(model: Any) -> list[str]:
    return [piece.piece for piece in model.pieces if piece.type == piece.CONTROL]


def byte_level_bpe(vocabulary: Mapping[str, int], merges: Sequence[Sequence[str]]) -> Tokenizer:
    pairs = tuple((a, b) for a, b in merges)
    return _built(ROBERTA, Vocabulary("BPE", dict(vocabulary), pairs), _own_controls())


def unigram(serialized: bytes) -> Tokenizer:
    """Number a SentencePiece model's pieces as XLM-R does."""
    vocabulary, _ = _read_sentencepiece(serialized, XLM_ROBERTA, ROBERTA_CONTROLS)
    return _built(XLM_ROBERTA, vocabulary, _own_controls())


def cased_wordpiece(tokens: Sequence[str]) -> Tokenizer:
    vocabulary = Vocabulary("WordPiece", {token: at for at, token in enumerate(tokens)})
    return _built(BERT, vocabulary, {"do_lower_case": False, "strip_accents": False})


def with_roberta_controls(backend: tokenizers.Tokenizer) -> Tokenizer:
    settings = {"added_tokens_decoder": {}, **ROBERTA.defaults, **_own_controls()}
    backend.add_tokens(tokens_to_add(settings, []))
    ROBERTA.frame(backend, settings)
    return _described(backend, settings)


def _own_controls() -> Settings:
    """The mask takes the space before it, as a word would."""
    return {"mask_token": AddedToken(MASK, lstrip=True, special=True)}
