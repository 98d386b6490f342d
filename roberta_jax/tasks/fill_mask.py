"""Predict the tokens behind `<mask>`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from roberta_jax.model.dropout import DropoutKey
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import Outputs, Prediction
from roberta_jax.text.columns import Columns
from roberta_jax.text.records import Record
from roberta_jax.text.tokenizer import MASK, Tokenizer
from roberta_jax.training.sharding import Batch

CANDIDATES = 5


@dataclasses.dataclass(frozen=True)
class FillMask:
    tokenizer: Tokenizer
    max_length: int
    input_columns: Columns

    prediction_fields = ("masks", "filled")

    def lacks_text(self, record: Record) -> bool:
        return record.is_empty(self.input_columns.required[0])

    def parse_input(self, record: Record) -> str:
        if MASK not in (text := record.text(self.input_columns.required[0])):
            raise record.error(f"there is no {MASK} to fill.")
        return text

    def encode(self, examples: Sequence[str]) -> list[list[Encoded]]:
        return [
            [self._around(ids, at) for at, token in enumerate(ids) if token == self.tokenizer.mask]
            for ids in map(self.tokenizer.encode_with_masks, examples)
        ]

    def _around(self, ids: list[int], mask_at: int) -> Encoded:
        """A text that is too long is cut to the part around this mask."""
        room = self.max_length - 2
        first = max(0, min(mask_at - room // 2, len(ids) - room))
        kept = ids[first : first + room]
        fields = {"mask_offset": 1 + mask_at - first}
        return Encoded(self.tokenizer.frame(kept), fields, cut=len(ids) - len(kept))

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        positions = batch["starts"] + batch["mask_offset"]
        logits = model(batch["input_ids"], batch["example_ids"], positions, key)
        # A model may have more rows than its tokenizer has tokens.
        probabilities = jax.nn.softmax(logits)[..., : self.tokenizer.vocab_size]
        return Outputs(by_slot=tuple(jax.lax.top_k(probabilities, CANDIDATES)))

    def decode(self, example: str, sequences: list[Encoded], outputs: list[Outputs]) -> Prediction:
        masks = [
            [
                {"id": token, "token": self.tokenizer.decode([token]), "score": score}
                for score, token in zip(*(array.tolist() for array in output.by_slot), strict=True)
            ]
            for output in outputs
        ]
        return {"masks": masks, "filled": self._filled(example, [best for best, *_ in masks])}

    def _filled(self, text: str, answers: Sequence[Mapping[str, Any]]) -> str:
        """The user's own text, which decoding might normalise. A token decides on its space."""
        *befores, last = text.split(MASK)
        parts = [
            before.rstrip() + " " * int(self.tokenizer.word_starts[x["id"]]) + x["token"].strip()
            for before, x in zip(befores, answers, strict=True)
        ]
        return "".join([*parts, last]).strip()
