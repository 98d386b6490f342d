"""What a model is (stored with it) and how it is computed (free to change between runs)."""

import dataclasses
from typing import Literal

# RoBERTa numbers positions from 2; row 1 belongs to padding and row 0 is never read.
FIRST_POSITION = 2

HeadKind = Literal["mlm", "classification", "regression", "choice", "span"]
AttentionBackend = Literal["reference", "cudnn", "splash", "pallas"]


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocab_size: int
    layers: int
    hidden_size: int
    heads: int
    feed_forward_size: int
    positions: int = 514
    norm_epsilon: float = 1e-5

    @property
    def max_length(self) -> int:
        return self.positions - FIRST_POSITION

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads


@dataclasses.dataclass(frozen=True)
class Head:
    kind: HeadKind
    labels: tuple[str, ...] = ()
    # A regression head learns 0 and 1 for these two values in the user's units.
    value_range: tuple[float, float] = (0.0, 1.0)
    # Whether a span head has SQuAD 2.0's classifier for unanswerable questions.
    answerability: bool = False
    # Whether a masked language model has BERT's second segment and next-sentence classifier.
    next_sentence: bool = False


@dataclasses.dataclass(frozen=True)
class Compute:
    dtype: str = "float32"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    remat: bool = False
    # Unrolled layers run faster and take longer to compile.
    unroll: bool = True
    attention: AttentionBackend = "reference"
    # Runs a TPU kernel in Pallas's interpreter, which any device can do.
    interpret: bool = False
