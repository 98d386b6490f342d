"""Transformers' named tokenizer classes, which keep a vocabulary and build the rest themselves."""

import base64
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, cast

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from roberta_jax.text.tokenizers.framing import BERT_CONTROLS, ROBERTA_CONTROLS

# The keys of tokenizer_config.json, and the content of tokenizer.json.
Settings = Mapping[str, Any]
Definition = dict[str, Any]

# The class that takes tokenizer.json as it is, by a name that Transformers 4 knows too.
GENERIC_CLASS = "PreTrainedTokenizerFast"


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    kind: str  # Of the model that it is for.
    tokens: Any  # Each token's id, or for Unigram a list of tokens with their scores.
    merges: tuple[tuple[str, str], ...] = ()
    character_map: bytes = b""  # SentencePiece's normalisation.

    @classmethod
    def of(cls, definition: Definition) -> Self:
        model, normalizer = definition["model"], definition.get("normalizer") or {}
        # Old files name no type.
        if isinstance(model["vocab"], list):
            steps = normalizer.get("normalizers", [normalizer])
            maps = (
                step["precompiled_charsmap"] for step in steps if "precompiled_charsmap" in step
            )
            pieces = [(token, score) for token, score in model["vocab"]]
            return cls("Unigram", pieces, character_map=base64.b64decode(next(maps, "")))
        if "merges" in model:
            pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
            return cls("BPE", model["vocab"], tuple((a, b) for a, b in pairs))
        return cls(model.get("type", "WordPiece"), model["vocab"])


@dataclasses.dataclass(frozen=True)
class NamedClass:
    name: str
    kind: str
    defaults: Settings
    pipeline: Callable[[Vocabulary, Settings], tokenizers.Tokenizer]
    # The roles of the tokens before and after a text.
    framed_by: tuple[str, str]
    # With the markers for segments that `TemplateProcessing` reads.
    pair: str = "{0} $A {1} {1} $B {1}"

    def frame(self, backend: tokenizers.Tokenizer, settings: Settings) -> None:
        """Call it once the control tokens have ids."""
        names = [str(settings[role]) for role in self.framed_by]
        first, last = zip(names, ids_of(backend, names), strict=True)
        if self.kind == "BPE":  # This one also takes the spaces off Transformers' offsets.
            prefix = settings["add_prefix_space"]
            backend.post_processor = processors.RobertaProcessing(last, first, True, prefix)
        else:
            backend.post_processor = processors.TemplateProcessing(
                "{} $A {}".format(*names), self.pair.format(*names), [first, last]
            )


def _roberta(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE(vocabulary.tokens, list(vocabulary.merges)))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings["add_prefix_space"])
    backend.decoder = decoders.ByteLevel()
    return backend


def _xlm_roberta(vocabulary: Vocabulary, settings: Settings, unk: int = 3) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.Unigram(vocabulary.tokens, unk_id=unk))
    if vocabulary.character_map:
        backend.normalizer = normalizers.Precompiled(vocabulary.character_map)
    scheme = "always" if settings["add_prefix_space"] else "never"
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    )
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return backend


def _camembert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    unk = str(settings["unk_token"])
    places = (at for at, (token, _) in enumerate(vocabulary.tokens) if token == unk)
    return _xlm_roberta(vocabulary, settings, next(places, 0))


def _bert(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    model = models.WordPiece(vocabulary.tokens, unk_token=str(settings["unk_token"]))
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings["tokenize_chinese_chars"],
        strip_accents=settings["strip_accents"],
        lowercase=settings["do_lower_case"],
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _deberta(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    unk = str(settings["unk_token"]), 0.0
    unk_id = vocabulary.tokens.index(unk) if unk in vocabulary.tokens else settings["unk_id"]
    backend = tokenizers.Tokenizer(models.Unigram(vocabulary.tokens, unk_id=unk_id))
    steps: list[Any] = [normalizers.Lowercase()] if settings["do_lower_case"] else []
    strip = normalizers.Strip(left=False, right=True)
    if vocabulary.character_map:
        mapped = normalizers.Precompiled(vocabulary.character_map)
        steps += [mapped, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps += [normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]
    backend.normalizer = normalizers.Sequence(steps)
    scheme = "always" if settings["add_prefix_space"] else "first"
    splitters: list[Any] = [pre_tokenizers.Punctuation()] if settings["split_by_punct"] else []
    spaces = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splitters, spaces])
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return backend


_CLS_SEP, _BOS_EOS = ("cls_token", "sep_token"), ("bos_token", "eos_token")
_UNIGRAM_DEFAULTS = {**ROBERTA_CONTROLS, "add_prefix_space": True}
_WORDPIECE_DEFAULTS = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
_WITH_SEGMENTS = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
_BERT_DEFAULTS = {**BERT_CONTROLS, **_WORDPIECE_DEFAULTS, **_WITH_SEGMENTS}
_MPNET_DEFAULTS = {**ROBERTA_CONTROLS, **_WORDPIECE_DEFAULTS, "unk_token": "[UNK]"}
_DEBERTA_DEFAULTS = {
    **BERT_CONTROLS,
    **_WITH_SEGMENTS,
    "bos_token": "[CLS]",
    "eos_token": "[SEP]",
    "do_lower_case": False,
    "split_by_punct": False,
    "add_prefix_space": True,
    "unk_id": 1,
}
ROBERTA = NamedClass(
    "RobertaTokenizer", "BPE", {**ROBERTA_CONTROLS, "add_prefix_space": False}, _roberta, _CLS_SEP
)
XLM_ROBERTA = NamedClass(
    "XLMRobertaTokenizer", "Unigram", _UNIGRAM_DEFAULTS, _xlm_roberta, _BOS_EOS
)
CAMEMBERT = NamedClass("CamembertTokenizer", "Unigram", _UNIGRAM_DEFAULTS, _camembert, _BOS_EOS)
BERT = NamedClass(
    "BertTokenizer", "WordPiece", _BERT_DEFAULTS, _bert, _CLS_SEP, "{0} $A {1} $B:1 {1}:1"
)
DISTILBERT = dataclasses.replace(
    BERT, name="DistilBertTokenizer", defaults={**BERT_CONTROLS, **_WORDPIECE_DEFAULTS}
)
MPNET = NamedClass("MPNetTokenizer", "WordPiece", _MPNET_DEFAULTS, _bert, _CLS_SEP)
DEBERTA = NamedClass(
    "DebertaV2Tokenizer", "Unigram", _DEBERTA_DEFAULTS, _deberta, _CLS_SEP, BERT.pair
)


def ids_of(backend: tokenizers.Tokenizer, tokens: Iterable[str]) -> list[int]:
    """Of tokens that it is known to have."""
    return [cast(int, backend.token_to_id(token)) for token in tokens]


def added_by_id(definition: Definition) -> dict[int, dict[str, Any]]:
    """Each added token's content and rules."""
    return {
        token["id"]: {key: value for key, value in token.items() if key != "id"}
        for token in definition.get("added_tokens", ())
    }


def essentials(definition: Definition) -> dict[str, Any]:
    """The parts of a pipeline that decide ids, apart from its tokens, in one spelling."""
    model = definition["model"]
    return {
        "normalizer": _without_unset(definition["normalizer"]),
        "pre_tokenizer": _without_unset(definition["pre_tokenizer"]),
        "model": {key: value for key, value in model.items() if value and key != "vocab"},
    }


def _without_unset(step: Any) -> Any:
    if isinstance(step, list):
        return [*map(_without_unset, step)]
    if isinstance(step, dict):
        kept = (key for key in step if step[key] is not None and key != "trim_offsets")
        return {key: _without_unset(step[key]) for key in kept}
    return step
