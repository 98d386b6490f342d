"""GLUE's nine tasks and its diagnostic set, from the official folders or from TFDS."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.storage import as_path
from roberta_jax.tasks.classify.labelled_texts import Labelled, LabelledTexts
from roberta_jax.tasks.label_cells import NO_CLASS
from roberta_jax.text.class_names import same_name
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.given_tables import GivenTable
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import read_table


class GlueSet(NamedTuple):
    labels: tuple[str, ...]  # As the official files spell them; none for regression.
    label_words: tuple[str, ...]  # As TFDS and many models do.
    tfds_columns: tuple[str, ...]
    metric: str = "accuracy"


BINARY, _PAIR = ("0", "1"), ("sentence1", "sentence2")
_TWO_WAY, _THREE_WAY = ("entailment", "not_entailment"), ("entailment", "neutral", "contradiction")
GLUE_SETS = {
    "cola": GlueSet(BINARY, ("unacceptable", "acceptable"), ("sentence",), "matthews"),
    "sst2": GlueSet(BINARY, ("negative", "positive"), ("sentence",)),
    "mrpc": GlueSet(BINARY, ("not_equivalent", "equivalent"), _PAIR),
    "stsb": GlueSet((), (), _PAIR, "pearson"),
    "qqp": GlueSet(BINARY, ("not_duplicate", "duplicate"), ("question1", "question2")),
    "mnli": GlueSet(_THREE_WAY, _THREE_WAY, ("premise", "hypothesis")),
    "qnli": GlueSet(_TWO_WAY, _TWO_WAY, ("question", "sentence")),
    "rte": GlueSet(_TWO_WAY, _TWO_WAY, _PAIR),
    "wnli": GlueSet(BINARY, ("not_entailment", "entailment"), _PAIR),
    "ax": GlueSet(_THREE_WAY, _THREE_WAY, ("premise", "hypothesis"), "matthews"),
}
STSB_RANGE = (0.0, 5.0)
# What the Hugging Face hub calls the official files' columns.
_HUB_COLUMNS = {
    **dict.fromkeys(("Quality", "score", "is_duplicate", "gold_label"), ("label",)),
    "#1 String": ("sentence1",),
    "#2 String": ("sentence2",),
    "sentence1": ("premise",),
    "sentence2": ("hypothesis",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueFiles(LabelledTexts):
    variant: str

    @property
    def official(self) -> GlueSet:
        return GLUE_SETS[self.variant]

    @property
    def input_columns(self) -> Columns:
        return dataclasses.replace(_with_hub_names(super().input_columns), verbatim=True)

    @property
    def labelled_columns(self) -> Columns:
        return _with_hub_names(super().labelled_columns)

    def as_row(self, example: Labelled) -> dict[str, Any]:
        return super().as_row(example) | ({"part": example.part} if example.part else {})

    def _part(self, record: Record) -> str:
        return record.values.get("part", "")

    def has_splits(self, source: str) -> bool:
        return "@" not in source if is_tfds(source) else as_path(source).is_dir()

    def read(self, source: str, split: str, encoding: str) -> list[Labelled]:
        if self.variant == "ax":
            if split == "train":
                raise InputError("AX has no training set. Evaluate an MNLI model on it.")
            split = "test"
        if self.variant == "mnli" and split in ("dev", "test") and self.has_splits(source):
            sets = (f"{split}_matched", f"{split}_mismatched")
            return [example for name in sets for example in self.read(source, name, encoding)]
        if is_tfds(source):
            records = self._tfds_records(source, split)
        else:
            records = self._file_records(source, split, encoding)
        return self._examples(records, part=split.partition("_")[2])

    def _file_records(self, source: str, split: str, encoding: str) -> Iterator[Record]:
        if isinstance(source, GivenTable):
            return read_table(source, self.labelled_columns)
        path = as_path(source)
        if path.is_dir():
            path /= "diagnostic.tsv" if self.variant == "ax" else f"{split}.tsv"
            hub_files = sorted(path.parent.glob(f"{split.replace('dev', 'validation')}-*.parquet"))
            if hub_files and not path.exists():
                return (x for file in hub_files for x in self._file_records(str(file), "", ""))
        is_test = path.name.startswith("test") or self.variant == "ax"
        if self.variant == "cola" and path.name in ("train.tsv", "dev.tsv"):
            # These two have no header.
            rows = read_table(path, Columns(("3", "1"), verbatim=True), encoding)
            return (self._renamed(row, ["3"], row.values["1"]) for row in rows)
        columns = self.labelled_columns
        columns = dataclasses.replace(columns, optional=(*columns.optional, "part"))
        if is_test:
            optional = (*columns.optional, self.label_column)
            columns = dataclasses.replace(columns, required=self.text_columns, optional=optional)
        return read_table(path, columns, encoding)

    def _tfds_records(self, source: str, split: str) -> Iterator[Record]:
        records = read_tfds(source, split.replace("dev", "validation"))
        # TFDS shuffles when it writes; `idx` restores the files' order.
        for record in sorted(records, key=lambda record: record.field("idx")):
            yield self._renamed(record, self.official.tfds_columns, record.field("label"))

    def _renamed(self, record: Record, texts: Sequence[str], label: Any) -> Record:
        values = dict(zip(self.text_columns, map(record.field, texts), strict=True))
        return Record(values | {self.label_column: label}, record.where)

    @functools.cached_property
    def official_labels(self) -> dict[str, str]:
        labels, words = self.official.labels, self.official.label_words
        return dict(zip((*labels, *words), labels * 2, strict=True))

    def _names_for(self, names: Sequence[str]) -> Sequence[str]:
        """Where the official labels are numbers, a file's other words for them do not matter."""
        are_known = all(same_name(name) in self.official_labels for name in names)
        return names if are_known or self.official.labels != BINARY else ()

    def _label(self, record: Record) -> Any:
        label = super()._label(record)
        if label is None or self.regression:
            return None if label == NO_CLASS else label
        if same_name(label) not in self.official_labels:
            raise record.error(
                f"{label!r} is not a label of glue:{self.variant}: {self.official.labels}."
            )
        return self.official_labels[same_name(label)]


def _with_hub_names(columns: Columns) -> Columns:
    aliases = {name: (*x, *columns.aliases.get(name, ())) for name, x in _HUB_COLUMNS.items()}
    return dataclasses.replace(columns, aliases={**columns.aliases, **aliases})
