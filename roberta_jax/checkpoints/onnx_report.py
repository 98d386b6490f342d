"""What an export found out about its ONNX files."""

from typing import NamedTuple


class Int8Scores(NamedTuple):
    metric: str
    examples: int
    float32: float
    int8: float
    points_lost: float
    drift: float
    products: int
    products_in_float32: int


class OnnxReport(NamedTuple):
    max_length: int  # At which `predict` cuts texts.
    largest_difference: float
    int8: Int8Scores | None
    why_no_int8: str  # If it was asked for.
