"""What the tasks that learn from a query and its texts have in common."""

import abc
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tokenizers import normalizers

from roberta_jax.errors import InputError
from roberta_jax.model.heads.head import Prediction
from roberta_jax.reading.pairs import Pair
from roberta_jax.tasks.classify.intervals import number_intervals
from roberta_jax.tasks.intervals import Interval
from roberta_jax.tasks.search.negatives import Wanted
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augment.augmentation import Rewrite
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# One pass will do once it has about this many updates.
ENOUGH_UPDATES, MAX_EPOCHS = 200, 10
# A model that can do the task already has much to forget, so it gets fewer.
GENTLE_UPDATES = 50
_CORRELATIONS = ("spearman",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairTask(Supervised[Pair]):
    min_score: float | None = None
    mined_negatives: int | None = None
    miner: str = ""
    corpus_columns: tuple[str, ...] = ()
    is_skilled: bool = False  # Whether the starting model can do the task already.

    score_field: ClassVar[str]  # What of a prediction is compared with a pair's score.

    @abc.abstractmethod
    def wanted_negatives(self, train: Sequence[Pair]) -> Wanted: ...

    @abc.abstractmethod
    def wanted_rivals(self, train: Sequence[Pair], dev: Sequence[Pair]) -> Wanted:
        """The texts that each dev query has to rank beside its own."""

    @abc.abstractmethod
    def belong_together(self, pair: Pair) -> bool: ...

    def default_epochs(self, updates_per_epoch: float) -> float:
        enough = GENTLE_UPDATES if self.is_skilled else ENOUGH_UPDATES
        return float(min(math.ceil(enough / updates_per_epoch), MAX_EPOCHS))

    def augmented(self, example: Pair, rewrite: Rewrite) -> Pair:
        texts = tuple(rewrite(text, field) for field, text in enumerate(example.texts))
        return dataclasses.replace(example, texts=texts, original_texts=example.texts)

    def intervals(
        self, examples: Sequence[Pair], predictions: Sequence[Prediction]
    ) -> dict[str, Interval]:
        if examples[0].score is None:
            return {}  # A ranking's scores come with theirs.
        scores = [pair.score or 0.0 for pair in examples]
        return number_intervals(scores, [x[self.score_field] for x in predictions])

    def is_as_good(
        self, scores: Mapping[str, Any], highest: Mapping[str, Any], margin: float
    ) -> bool:
        then, now = highest[self.metric], scores[self.metric]
        count = scores.get("queries", scores["examples"])
        errors = (standard_error(self.metric, x, count) for x in (then, now))
        return margin > 0 and then - now <= margin * math.hypot(*errors)

    def _ids(self, texts: list[str], tokenizer: Tokenizer, lower_case: bool) -> list[list[int]]:
        if lower_case:
            texts = [*map(normalizers.Lowercase().normalize_str, texts)]
        return tokenizer.encode(texts, enough=self.max_length)

    def _check_has_scores_to_choose_by(self, first: Pair) -> None:
        if first.score is None and self.min_score is not None:
            raise InputError(
                f"{first.where}: these pairs have no scores for data.min_score to choose by. Name "
                "their column with data.label_column or, if all belong together, leave it out."
            )


def standard_error(metric: str, value: float, examples: int) -> float:
    """For a mean of values from 0 to 1, the most that it can have."""
    deviation = 1 - value**2 if metric in _CORRELATIONS else math.sqrt(value * (1 - value))
    return deviation / math.sqrt(examples)


def check_scores_differ(pairs: Sequence[Pair]) -> None:
    if pairs[0].score is not None and all(x.score == pairs[0].score for x in pairs):
        raise InputError(
            f"{pairs[0].where}: every pair to be scored has the score {pairs[0].score:g}, so there "
            "is no order to compare with. If they all belong together, delete that column."
        )
