"""Tokenizer folders that Transformers writes, with settings drawn at random."""

import dataclasses
import functools
import io
import json
import random

import sentencepiece
import tokenizers
import transformers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from tests import support

MODEL_TYPES = ("roberta", "xlm-roberta", "camembert", "bert", "modernbert")
LATER_TYPES = ("distilbert", "mpnet", "electra", "deberta-v2")
BERT_TOKENS = {role: f"[{role[:-6].upper()}]" for role in ("pad_token", "unk_token", "cls_token")}
BERT_TOKENS |= {"sep_token": "[SEP]", "mask_token": "[MASK]"}
OWN_TOKENS = ["<e1>", "</e1>", "[NEW]", "Zebra", "ladder", "two words", "Café"]
LINES = [*support.stories(40).splitlines(), *support.mixed_scripts(150), "<e1> [NEW] </e1> Zebra"]
# A template of a pair, and whether it is refused where its token types reach the model.
PAIRS = {
    "[CLS] $A [SEP] $B [SEP]": False,
    "[CLS] $A [SEP] $B:1 [SEP]:1": False,
    "[CLS] $A [SEP] [SEP] $B:1 [SEP]:1": False,
    "[CLS] $A [SEP] [SEP]:1 $B:1 [SEP]:1": False,
    "[CLS] $A [SEP] [CLS] $B:1 [SEP]:1": False,
    "[CLS] $A [SEP]:1 $B:1 [SEP]:1": True,
    "[CLS] $A [SEP] $B:1 [SEP]": True,
}
WITH_SEGMENTS = ["input_ids", "token_type_ids", "attention_mask"]


@dataclasses.dataclass
class Drawn:
    model_type: str
    settings: dict  # For a failing test to show.
    refusal: str | None = None  # A pattern for the setting that a refusal has to name.


def texts(count, seed=0):
    """Mixed scripts, among which stand the tokens that may have been added."""
    rng, spaces = random.Random(seed), ["", " ", " ", "  "]
    own = [*OWN_TOKENS, "zebra", "CAFÉ", "   ", "aaaaa", "....."]
    return [
        "".join([first, rng.choice(spaces), rng.choice(own), rng.choice(spaces), second])
        for first, second in zip(
            ["", *support.mixed_scripts(count - 1, seed)],
            support.mixed_scripts(count, seed + 1),
            strict=True,
        )
    ]


@functools.cache
def _bpe(special):
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, special_tokens=[*special], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(LINES, trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], [*map(tuple, model["merges"])]


@functools.cache
def _sentencepiece(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=model, vocab_size=120, minloglevel=2, **options
    )
    return model.getvalue()


def _wordpiece():
    text = " ".join(LINES)
    letters = sorted(set(text + text.lower() + "eE") - set(" \t\n"))
    words = [*support.WHO, *support.WHAT, "The", "the", "café", "cafe", "Café", "中文", "##ed"]
    return [*BERT_TOKENS.values(), *words, *letters, *(f"##{letter}" for letter in letters)]


def write_vocabulary(folder, model_type):
    """The oldest form in which such a tokenizer is published, and a config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    if model_type == "roberta":
        vocabulary, merges = _bpe(("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, merges), ""]))
    elif model_type == "mpnet":
        controls = ["<s>", "<pad>", "</s>", "<unk>"]
        (folder / "vocab.txt").write_text("\n".join([*controls, *_wordpiece(), "<mask>", ""]))
    elif model_type == "deberta-v2":  # As published, it has no piece for the mask.
        pieces = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
        ids = {f"{role}_id": at for at, role in enumerate(pieces)}
        named = {f"{role}_piece": piece for role, piece in pieces.items()}
        (folder / "spm.model").write_bytes(_sentencepiece(**ids, **named))
    elif model_type in ("bert", "distilbert", "electra"):
        (folder / "vocab.txt").write_text("\n".join([*_wordpiece(), ""]))
    elif model_type == "modernbert":
        write_generic(folder)
    else:
        (folder / "sentencepiece.bpe.model").write_bytes(_sentencepiece())
    return folder


def write_generic(folder, pair="[CLS] $A [SEP] $B [SEP]", **settings):
    """Laid out as ModernBERT's is."""
    backend = tokenizers.Tokenizer(models.BPE(*_bpe(("<|padding|>",))))
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens(["   ", "  "])
    backend.add_special_tokens(["<|padding|>", "[UNK]", "[CLS]", "[SEP]", "[PAD]"])
    backend.add_special_tokens([AddedToken("[MASK]", lstrip=True, normalized=False)])
    ids = [(token, backend.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    backend.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", pair, ids)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, **BERT_TOKENS | settings
    )
    wrapped.save_pretrained(folder)
    return folder


def change(path, **changes):
    stored = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(stored | changes))


def draw_tokenizer(rng, folder, model_type=None):
    """Write a tokenizer, and a config.json that holds only its `model_type`."""
    drawn = Drawn(model_type or rng.choice(MODEL_TYPES), {})
    write_vocabulary(folder, drawn.model_type)
    settings, path = drawn.settings, folder / "tokenizer_config.json"
    has_odd_types = False
    if drawn.model_type == "modernbert" or rng.random() < 0.2:
        settings["pair"] = rng.choice([*PAIRS])
        has_odd_types = PAIRS[settings["pair"]]
        write_generic(folder, settings["pair"])
    if is_resaved := rng.random() < 0.6:
        settings["added"] = _resave(rng, folder)
    # The settings come last, so that they may contradict tokenizer.json.
    choices = {
        "add_prefix_space": [True, False],
        "do_lower_case": [True, False],
        "strip_accents": [True, False, None],
        "tokenize_chinese_chars": [True, False],
        "split_special_tokens": [True, False, False],
        "model_input_names": [WITH_SEGMENTS, WITH_SEGMENTS, ["input_ids", "attention_mask"]],
        "truncation_side": ["right"] * 5 + ["left"],
        "additional_special_tokens": [[], ["<e1>"], ["</e1>", "[NEW]"]],
        "entity_token": ["<e1>"],
        "add_bos_token": [True, False],
        "do_basic_tokenize": [False],
        "never_split": [["don't"]],
    }
    if drawn.model_type == "deberta-v2":
        choices["split_by_punct"] = [True]
    changes = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.35}
    if rng.random() < 0.3:
        new = enumerate(rng.sample(OWN_TOKENS, 2), 1000)
        changes["added_tokens_decoder"] = {at: _token(rng, x).__getstate__() for at, x in new}
    change(path, **changes)
    settings |= changes | {"resaved": is_resaved} | _write_older_files(rng, folder)
    if has_odd_types and changes.get("model_input_names") == WITH_SEGMENTS:
        drawn.refusal = "post_processor"
    if changes.get("truncation_side") == "left":
        drawn.refusal = "truncation_side"
    return drawn


def _token(rng, content):
    rules = ("lstrip", "rstrip", "single_word", "normalized", "special")
    return AddedToken(content, **{rule: rng.random() < 0.4 for rule in rules})


def _resave(rng, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    added = [_token(rng, content) for content in rng.sample(OWN_TOKENS, rng.randint(0, 3))]
    tokenizer.add_tokens(added)
    if rng.random() < 0.4:
        tokenizer.add_special_tokens({"additional_special_tokens": ["<e1>", "</e1>"]})
    tokenizer.save_pretrained(folder)
    return added


def _write_older_files(rng, folder):
    files = {}
    if rng.random() < 0.3:
        files["added_tokens.json"] = dict(zip(rng.sample(OWN_TOKENS, 2), (901, 900), strict=True))
    if rng.random() < 0.3:
        mask = transformers.AutoTokenizer.from_pretrained(folder).mask_token
        rules = {"lstrip": rng.random() < 0.5, "rstrip": rng.random() < 0.5, "normalized": False}
        files["special_tokens_map.json"] = {
            "mask_token": {"content": mask, **rules},
            rng.choice(["additional_special_tokens", "extra_special_tokens"]): ["[NEW]", "Zebra"],
        }
    for name, content in files.items():
        change(folder / name, **content)
    return files


def assert_same_ids(ours, theirs, firsts, seconds, with_segments=True):
    """`theirs` is Transformers' tokenizer, or anything that is called as it is."""
    for parts in ([firsts], [firsts, seconds]):
        expected = theirs(*parts)
        rows = [*map(ours.frame, *map(ours.encode, parts))]
        for row, ids, text in zip(
            rows, expected["input_ids"], zip(*parts, strict=True), strict=True
        ):
            assert row == ids, text
        if with_segments:
            zeros = [[0] * len(row) for row in rows]
            assert [segments(ours, row) for row in rows] == expected.get("token_type_ids", zeros)


def segments(tokenizer, ids):
    token, occurrence = tokenizer.second_segment or (None, 1)
    return [int(ids[:at].count(token) >= occurrence) for at in range(len(ids))]
