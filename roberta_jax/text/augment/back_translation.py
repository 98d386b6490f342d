"""Back-translation (Sennrich et al., 2016; Xie et al., 2019), with Transformers on PyTorch."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sentencex

from roberta_jax.errors import InputError
from roberta_jax.progress import progress
from roberta_jax.text.augment.augmentation import Request
from roberta_jax.text.shuffling import random_int
from roberta_jax.wording import counted, summarized

try:
    import torch
    import transformers
except ImportError:
    raise InputError(
        "Back-translation needs PyTorch and Transformers. Install the `translate` extra: "
        "pip install '.[translate]'"
    ) from None

logger = logging.getLogger(__name__)

TEMPERATURE = 0.8
BATCH_SENTENCES = 32
# Translation models are trained on sentences, and drop parts of anything longer.
MAX_SENTENCE_TOKENS = 160


class Translator:
    """One direction. `prompt` goes before each sentence."""

    def __init__(self, name: str, prompt: str = "") -> None:
        logger.info(f"Loading the translation model {name}.")
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(f"{name} is no translation model: {summarized(error)}") from None
        if hasattr(self._tokenizer, "src_lang"):
            raise InputError(
                f"{name} has to be told its languages by codes. Choose a model for one direction, "
                "such as Helsinki-NLP/opus-mt-en-de."
            )
        if not prompt and len(getattr(model.config, "task_specific_params", None) or ()) > 1:
            raise InputError(
                f'{name} has several tasks. Give --prompts such as "translate English to German:".'
            )
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._name, self._prompt = name, prompt.strip()

    def __call__(self, sentences: Sequence[str], keys: Sequence[int]) -> list[str]:
        """Empty for a sentence that is empty or too long, or whose translation does not end."""
        prompted = [f"{self._prompt} {sentence}".strip() for sentence in sentences]
        ids = [self._tokenizer(text, verbose=False).input_ids for text in prompted]
        usable = [at for at, x in enumerate(ids) if sentences[at] and len(x) <= MAX_SENTENCE_TOKENS]
        usable.sort(key=lambda at: len(ids[at]))
        found: dict[int, str] = {}
        with progress(f"Translating with {self._name}", len(usable)) as report:
            for first in range(0, len(usable), BATCH_SENTENCES):
                batch = usable[first : first + BATCH_SENTENCES]
                texts = self._sample([ids[at] for at in batch], [keys[at] for at in batch])
                found.update(zip(batch, texts, strict=True))
                report(len(found), "sentences")
        return [found.get(at, "") for at in range(len(sentences))]

    def _sample(self, inputs: list[list[int]], keys: list[int]) -> list[str]:
        limits = [2 * len(ids) + 16 for ids in inputs]
        batch = self._tokenizer.pad({"input_ids": inputs}, return_tensors="pt")
        outputs = self._model.generate(
            **batch.to(self._model.device),
            do_sample=False,
            num_beams=1,
            max_length=max(limits) + 2,  # So that an end forced at this length is past each limit.
            logits_processor=[_SamplingByRow(keys)],
        )
        end = self._tokenizer.eos_token_id
        return [
            self._tokenizer.decode(ids, skip_special_tokens=True).strip() * (end in ids[1:limit])
            for ids, limit in zip(outputs.tolist(), limits, strict=True)
        ]


class _SamplingByRow:
    """The highest score after Gumbel noise is a sample. Each sentence has its own noise, so the
    others in its batch do not change it."""

    def __init__(self, keys: Sequence[int]) -> None:
        self._generators = [np.random.default_rng(key) for key in keys]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        waits = [x.standard_exponential(scores.shape[1], np.float32) for x in self._generators]
        noise = -torch.from_numpy(np.stack(waits)).log().clamp(min=-math.log(2**64))
        return scores / TEMPERATURE + noise.to(scores.device)


def back_translate(requests: Sequence[Request], there: Translator, back: Translator) -> list[str]:
    """Sentence by sentence. One that cannot be translated stays as it is."""
    parts = [_sentences(request.text) for request in requests]
    sentences = [sentence for own in parts for sentence in own]
    keys = [
        random_int(number, after=request.key)
        for request, own in zip(requests, parts, strict=True)
        for number in range(len(own))
    ]
    returned = back(there(sentences, keys), [*map(random_int, keys)])
    if kept := returned.count(""):
        logger.warning(
            f"{counted(kept, 'sentence')} of {len(sentences):,} kept the original wording: too "
            "long, or without a finished translation."
        )
    chosen = (new or old for old, new in zip(sentences, returned, strict=True))
    return [" ".join(next(chosen) for _ in own) for own in parts]


def _sentences(text: str) -> list[str]:
    return [sentence for part in sentencex.segment("en", text) if (sentence := part.strip())]
