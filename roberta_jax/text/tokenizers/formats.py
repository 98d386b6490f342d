"""Build a tokenizer from each form in which RoBERTa's and XLM-R's are published."""

from collections.abc import Mapping, Sequence

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, read_json
from roberta_jax.text.tokenizers.framing import BOS, EOS, MASK, PAD, UNK
from roberta_jax.text.tokenizers.tokenizer import TOKENIZER_FILE, Tokenizer

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
TOKENIZER_FILES = (TOKENIZER_FILE, "vocab.json", "merges.txt", SENTENCEPIECE_FILE)


def read_tokenizer(folder: Path) -> Tokenizer:
    definition, vocabulary, merges, sentencepiece = (folder / name for name in TOKENIZER_FILES)
    try:
        if definition.exists():
            return Tokenizer(tokenizers.Tokenizer.from_buffer(definition.read_bytes()))
        if vocabulary.exists() and merges.exists():
            lines = merges.read_text().splitlines()
            pairs = [line.split(" ") for line in lines if line and not line.startswith("#version")]
            return byte_level_bpe(read_json(vocabulary), pairs)
        if sentencepiece.exists():
            return unigram(sentencepiece.read_bytes())
    except Exception as error:  # The tokenizers library raises nothing more specific.
        raise InputError(f"Cannot read the tokenizer in {folder}: {error}") from None
    raise InputError(f"{folder} holds no tokenizer: none of {', '.join(TOKENIZER_FILES)}.")


def byte_level_bpe(vocabulary: Mapping[str, int], merges: Sequence[Sequence[str]]) -> Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE(dict(vocabulary), [(a, b) for a, b in merges]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return with_roberta_framing(backend)


def unigram(serialized: bytes) -> Tokenizer:
    """Number a SentencePiece model's pieces as XLM-R does."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise InputError("Only unigram SentencePiece models are supported.")
    if [piece.piece for piece in model.pieces[:3]] != [UNK, BOS, EOS]:
        raise InputError(f"The SentencePiece model should begin with {UNK}, {BOS} and {EOS}.")
    pieces = [(piece.piece, piece.score) for piece in model.pieces[3:]]
    vocabulary = [*((token, 0.0) for token in (BOS, PAD, EOS, UNK)), *pieces, (MASK, 0.0)]
    backend = tokenizers.Tokenizer(models.Unigram(vocabulary, unk_id=3))
    if character_map := model.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(character_map)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.decoder = decoders.Metaspace()
    return with_roberta_framing(backend)


def with_roberta_framing(backend: tokenizers.Tokenizer) -> Tokenizer:
    """Record in the saved file how other libraries should add `<s>` and `</s>`."""
    tokenizer = Tokenizer(backend)
    backend.post_processor = processors.RobertaProcessing(
        (EOS, tokenizer.eos), (BOS, tokenizer.bos), add_prefix_space=False
    )
    return tokenizer
