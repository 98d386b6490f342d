"""Entities, from a tag for each token of a text's overlapping windows."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.model.heads.tags import Tags
from roberta_jax.reading.tags.reader import TaggedTexts
from roberta_jax.reading.tags.schemes import OUTSIDE, labels_of, spans_of, tags_at, tags_for
from roberta_jax.reading.tags.tagged import Span, Tagged, in_characters, visible
from roberta_jax.tasks.classify.absent import cross_entropy
from roberta_jax.tasks.classify.classes import absent_classes, warn_of_absent
from roberta_jax.tasks.intervals import Interval
from roberta_jax.tasks.prediction import SPANNED_TEXT
from roberta_jax.tasks.squad.spans import windows
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.tasks.tag.rewriting import as_written, excerpt, with_marks
from roberta_jax.tasks.tag.scores import confused_labels, score_spans, span_intervals
from roberta_jax.tasks.tag.words import Tokenized, tokenized, widened
from roberta_jax.text.augment.augmentation import Rewrite
from roberta_jax.text.augment.methods import Method
from roberta_jax.text.class_names import same_name
from roberta_jax.text.tokenizers.framing import LONGEST_FRAMING
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.protocols import Terms
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

OVERLAP_TOKENS = 128
# Times the usual length of a training text, and in tokens.
READ_WHOLE_UP_TO, SHORTEST_WINDOW = 1.5, 24
# An excerpt is tokenized anew, and may gain a few tokens at its edges, and more from AEDA.
EDGE_TOKENS, GROWTH_BY_MARKS = 4, 1.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Window(Encoded):
    text: Tokenized
    decides: slice  # The tokens of this sequence that are further from an edge in no other.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tag(Supervised[Tagged]):
    reader: TaggedTexts = TaggedTexts()
    head: Tags = Tags()
    window_overlap: int | None = None
    whole_words: bool = True
    keep_classes: bool = True
    known_classes: tuple[str, ...] = ()  # The starting model's labels.
    absent: int = 0  # The head's last tags, which the data lacks.

    fields = Fields(by_token={"tag": 0, "is_text": False})
    metric = "f1"
    prediction_fields = ("entities",)

    def __post_init__(self) -> None:
        if self._room <= self._overlap:
            raise InputError(
                f"A window of data.max_length={self.max_length} has room for "
                f"{max(0, self._room)} tokens of text, so it cannot overlap the next by "
                f"{self._overlap}. Raise it, or lower data.window_overlap."
            )

    @property
    def _room(self) -> int:
        return self.max_length - LONGEST_FRAMING.size(1)

    @property
    def _overlap(self) -> int:
        if self.window_overlap is None:
            return max(0, min(OVERLAP_TOKENS, self._room // 2))
        return self.window_overlap

    def _keys_at(self, length: int) -> dict[str, Any]:
        return {"window_overlap": min(self._overlap, (length - LONGEST_FRAMING.size(1)) // 2)}

    def tokenizer_from(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer.with_leading_space()

    def starting_from(self, start: StoredModel | None, batch_size: int) -> Self:
        if not (self.keep_classes and start and isinstance(start.head, Tags)):
            return self
        labels = labels_of(start.head.labels)
        is_whole = set(tags_for(labels)) <= set(start.head.labels)
        return dataclasses.replace(self, known_classes=tuple(labels) if is_whole else ())

    def fitted_to(self, train: Sequence[Tagged], dev: Sequence[Tagged]) -> Self:
        if not any(example.entities for example in train):
            raise InputError(
                f"{train[0].where}: no training example has an entity. Check data.label_column."
            )
        # A rare label may have gone, with all its examples, to a dev set that was split off.
        labels = [*self.reader.label_places([*train, *dev])]
        spellings = {same_name(label): label for label in reversed(labels)}
        usual_length = int(np.quantile([len(example.text) for example in train], 0.9))
        warn_of_absent(absent := absent_classes(spellings.values(), self.known_classes))
        kept = tags_for(absent)[1:]
        head = Tags(labels=tags_for(spellings.values()) + kept, usual_length=usual_length)
        return dataclasses.replace(self, head=head, absent=len(kept))

    def check_scorable(self, examples: Sequence[Tagged], tokenizer: Tokenizer) -> None:
        if missed := _off_the_edges(examples, tokenizer, self.whole_words):
            example, (start, end, _) = missed[0]
            fewer = len(_off_the_edges(examples, tokenizer, whole_words=False))
            advice = ""
            if fewer < len(missed):
                advice = f" With data.whole_words=false it would be {fewer:,}."
            logger.warning(
                f"{counted(len(missed), 'entity begins or ends', 'entities begin or end')} inside "
                "a word or token, and cannot be predicted exactly, first "
                f"{example.text[start:end]!r:.40} at {example.where}.{advice}"
            )

    def training_units(
        self, examples: Sequence[Tagged], tokenizer: Tokenizer, augmenting: bool
    ) -> list[Tagged]:
        """Cuts each text into excerpts that fit one window."""
        self.check_scorable(examples, tokenizer)
        # A model that only saw `Paris .` would take the stop in `Paris.` for part of the name.
        spelled = [as_written(x) if x.words and at % 2 else x for at, x in enumerate(examples)]
        room = max(1, int(self._room / GROWTH_BY_MARKS) - 1) if augmenting else self._room
        units = []
        for example, text in zip(spelled, self._tokenized(spelled, tokenizer), strict=True):
            size = room if len(text.ids) <= room else max(1, room - EDGE_TOKENS)
            edges = [0, *text.positions[1:], len(example.text)]
            for first, stop in windows(len(text.ids), size, self._overlap * size // self._room):
                start, end = edges[first], edges[stop]
                end = (
                    end if stop == len(text.ids) else len(example.text[start:end].rstrip()) + start
                )
                units.append(excerpt(example, start, end))
        if len(units) > len(examples):
            logger.info(f"{len(examples):,} texts give {len(units):,} windows.")
        return units

    def why_not_augmented_by(self, method: Method) -> str | None:
        if method.changes_words:
            return "it changes words, so their tags would be wrong. Use aeda"
        return super().why_not_augmented_by(method)

    def augmented(self, example: Tagged, rewrite: Rewrite) -> Tagged:
        return with_marks(example, rewrite)

    def encode(self, examples: Sequence[Tagged], tokenizer: Tokenizer) -> list[list[Encoded]]:
        """Takes training units, or whole texts."""
        return [
            [self._labelled(example, text, tokenizer)]
            if example.is_excerpt
            else [*self._windows(text, self._room_for(example, text), tokenizer)]
            for example, text in zip(examples, self._tokenized(examples, tokenizer), strict=True)
        ]

    def _tokenized(self, examples: Sequence[Tagged], tokenizer: Tokenizer) -> Iterator[Tokenized]:
        return tokenized(examples, tokenizer, self.whole_words, self.head.spaces_words)

    def _labelled(self, example: Tagged, text: Tokenized, tokenizer: Tokenizer) -> Encoded:
        """A word's later tokens learn to continue it, for those who read every token's tag."""
        kept = text.ids[: self._room]
        ids, first = tokenizer.frame(kept), tokenizer.framing.start_after()
        names = tags_at(text.positions[: self._room], widened(example.entities or (), text))
        tags, is_text = np.zeros(len(ids), int), np.zeros(len(ids), bool)
        tags[first : first + len(kept)] = [self._tag_ids[name] for name in names]
        is_text[first : first + len(kept)] = True
        return Encoded(ids, {}, {"tag": tags, "is_text": is_text}, len(text.ids) - len(kept))

    def shown_targets(self, sequence: Encoded) -> dict[str, Any]:
        tags = zip(*(np.asarray(sequence.by_token[x]) for x in ("tag", "is_text")), strict=True)
        return {"tags": [self.head.labels[tag] if is_text else None for tag, is_text in tags]}

    @functools.cached_property
    def _tag_ids(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.head.labels)}

    def _room_for(self, example: Tagged, text: Tokenized) -> int:
        """A model that has learnt from sentences misses many entities in a longer window."""
        usual, characters = self.head.usual_length, len(example.text)
        if not usual or characters <= READ_WHOLE_UP_TO * usual:
            return self._room
        return min(self._room, max(SHORTEST_WINDOW, len(text.ids) * usual // characters))

    def _windows(self, text: Tokenized, room: int, tokenizer: Tokenizer) -> Iterator[Window]:
        overlap = self._overlap if room == self._room else min(self._overlap, room // 2)
        ranges = windows(len(text.ids), room, overlap)
        middles = ((stop + start) // 2 for (_, stop), (start, _) in itertools.pairwise(ranges))
        shares = itertools.pairwise([0, *middles, len(text.ids)])
        for (start, stop), share in zip(ranges, shares, strict=True):
            decides = slice(*(at - start + tokenizer.framing.start_after() for at in share))
            yield Window(tokenizer.frame(text.ids[start:stop]), text=text, decides=decides)

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        return Outputs(by_token=model(batch["input_ids"], batch["example_ids"], key))

    def weights(self, batch: Batch) -> Terms:
        return {"tag": batch["is_text"].sum()}

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        logits = self.outputs(model, batch, key).by_token.astype(jnp.float32)
        losses = cross_entropy(logits, batch["tag"], self.absent)
        return {"tag": jnp.sum(losses, where=batch["is_text"])}

    def decode(self, example: Tagged, sequences: list[Any], outputs: list[Outputs]) -> Prediction:
        text: Tokenized = sequences[0].text
        logits = [y.by_token[x.decides] for x, y in zip(sequences, outputs, strict=True)]
        chances = softmax(np.concatenate(logits).astype(np.float32)[text.first_tokens], axis=-1)
        tags, scores = [self.head.labels[best] for best in chances.argmax(-1)], chances.max(-1)
        entities = []
        for span in spans_of(tags):
            start, end, label = visible(in_characters(span, example.text, text.words), example.text)
            found = {"start": start, "end": end, "text": example.text[start:end], "label": label}
            if start < end:
                entities.append(found | {"score": float(scores[span.start : span.end].mean())})
        prediction = {"entities": entities, SPANNED_TEXT: example.text}
        if example.words is None:
            return prediction
        by_word = dict(zip(text.words, tags, strict=True))
        return prediction | {"tags": [by_word.get(x, OUTSIDE) for x in example.words]}

    def score(
        self, examples: Sequence[Tagged], predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        return score_spans(self._gold(examples), [*map(_spans, predictions)])

    def intervals(
        self, examples: Sequence[Tagged], predictions: Sequence[Prediction]
    ) -> dict[str, Interval]:
        return span_intervals(self._gold(examples), [*map(_spans, predictions)])

    def confusions(
        self, examples: Sequence[Tagged], predictions: Sequence[Prediction]
    ) -> Iterator[tuple[str, str]]:
        for gold, prediction in zip(self._gold(examples), predictions, strict=True):
            yield from confused_labels(gold, _spans(prediction))

    def _gold(self, examples: Sequence[Tagged]) -> list[list[Span]]:
        """With the labels in the model's spelling."""
        known = labels_of(self.head.labels)
        spelling = {same_name(label): label for label in known} | {label: label for label in known}
        return [
            [
                Span(start, end, spelling.get(label) or spelling.get(same_name(label), label))
                for start, end, label in _visible_entities(example)
            ]
            for example in examples
        ]

    def shortcoming(
        self, examples: Sequence[Tagged], predictions: Sequence[Prediction]
    ) -> str | None:
        if not any(example.entities for example in examples):
            return "These texts have no entities, so every score is 0."
        if not any(prediction["entities"] for prediction in predictions):
            return (
                "The model finds no entity at all. Try more examples or epochs, or another "
                "optimizer.learning_rate."
            )
        return None


def _spans(prediction: Prediction) -> list[Span]:
    return [Span(x["start"], x["end"], x["label"]) for x in prediction["entities"]]


def _visible_entities(example: Tagged) -> list[Span]:
    return [visible(span, example.text) for span in example.entities or ()]


def _off_the_edges(
    examples: Sequence[Tagged], tokenizer: Tokenizer, whole_words: bool
) -> list[tuple[Tagged, Span]]:
    missed = []
    for example, text in zip(examples, tokenized(examples, tokenizer, whole_words), strict=True):
        words = [visible(Span(*word, ""), example.text) for word in text.words]
        starts, ends = {word.start for word in words}, {word.end for word in words}
        entities = _visible_entities(example)
        missed += [(example, x) for x in entities if x.start not in starts or x.end not in ends]
    return missed
