"""Write the files from which Transformers 4 and 5 build the same tokenizer."""

import json
from typing import Any

from roberta_jax.storage import Path, write_json, write_whole
from roberta_jax.text.tokenizers.framing import ROLES, Framing
from roberta_jax.text.tokenizers.pipelines import (
    BERT,
    GENERIC_CLASS,
    ROBERTA,
    XLM_ROBERTA,
    Definition,
    NamedClass,
    Settings,
    Vocabulary,
    added_by_id,
    essentials,
)

TOKENIZER_FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
BPE_FILES, WORDPIECE_FILE = ("vocab.json", "merges.txt"), "vocab.txt"
SPECIAL_TOKENS_FILE = "special_tokens_map.json"
SAVED_FILES = (SETTINGS_FILE, SPECIAL_TOKENS_FILE, *BPE_FILES, WORDPIECE_FILE, TOKENIZER_FILE)


def write_files(folder: Path, definition: Definition, framing: Framing, settings: Settings) -> None:
    """tokenizer.json comes last, so a folder that has it has everything."""
    vocabulary, options = Vocabulary.of(definition), _options(definition)
    named = _equal_class(definition, vocabulary, framing, {**settings, **options})
    added = added_by_id(definition)
    of_class = {"tokenizer_class": named.name if named else GENERIC_CLASS, **options}
    write_json(folder / SETTINGS_FILE, {**of_class, **settings, "added_tokens_decoder": added})
    # Transformers no longer needs this one, but fastembed does.
    write_json(folder / SPECIAL_TOKENS_FILE, {role: settings[role] for role in ROLES})
    merges = [" ".join(pair) for pair in vocabulary.merges]
    # The slow classes of Transformers 4 read only these.
    if named is ROBERTA:
        write_whole(folder / BPE_FILES[0], json.dumps(vocabulary.tokens, ensure_ascii=False))
        write_whole(folder / BPE_FILES[1], "\n".join(["#version: 0.2", *merges, ""]))
    if named is BERT:
        by_id = {at: token for token, at in vocabulary.tokens.items()}
        lines = (f"{by_id.get(at, '')}\n" for at in range(max(by_id) + 1))
        write_whole(folder / WORDPIECE_FILE, "".join(lines))
    # Before version 0.20 the tokenizers library cannot read a merge that is stored as a pair.
    if merges and all(merge.count(" ") == 1 for merge in merges):
        definition = definition | {"model": definition["model"] | {"merges": merges}}
    write_whole(folder / TOKENIZER_FILE, json.dumps(definition, ensure_ascii=False))


def _options(definition: Definition) -> dict[str, Any]:
    """The pipeline's settings, by the names that Transformers' classes take them under."""
    normalizer, splitter = definition["normalizer"] or {}, definition["pre_tokenizer"] or {}
    if normalizer.get("type") == "BertNormalizer":
        return {
            "do_lower_case": normalizer["lowercase"],
            "strip_accents": normalizer["strip_accents"],
            "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
        }
    if splitter.get("type") == "ByteLevel":
        return {"add_prefix_space": splitter["add_prefix_space"]}
    schemes = (step.get("prepend_scheme") for step in splitter.get("pretokenizers", ()))
    return {"add_prefix_space": False} if "never" in schemes else {}


def _equal_class(
    definition: Definition, vocabulary: Vocabulary, framing: Framing, settings: Settings
) -> NamedClass | None:
    """A named class builds its own pipeline, so it will do only where that is this one."""
    named = {x.kind: x for x in (ROBERTA, XLM_ROBERTA, BERT)}.get(vocabulary.kind)
    if named is None:
        return None
    first, last = ((settings[role],) for role in named.framed_by)
    if named is BERT:
        own_framings = [Framing(first, last, last), Framing(first, last, last, 1)]
    else:
        own_framings = [Framing(first, last * 2, last)]
    if framing not in own_framings:
        return None
    rebuilt = json.loads(named.pipeline(vocabulary, {**named.defaults, **settings}).to_str())
    return named if essentials(rebuilt) == essentials(definition) else None
