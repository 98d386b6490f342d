"""Stateless randomness: any element of a shuffled stream is computed from its number alone.

Resumed runs depend on these exact functions, so they belong to the stored formats.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# SplitMix64's constants. A round has a shift and a multiplier.
INCREMENT = 0x9E3779B97F4A7C15
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31
_LOW_64_BITS = 2**64 - 1
_FEISTEL_ROUNDS = 6


def random_bits(*keys: ArrayLike, after: int = 0) -> NDArray[np.uint64]:
    """Hash non-negative integer arrays, broadcast together, with SplitMix64's mixer.

    To go on from earlier keys without hashing them again, give their result as `after`.
    """
    bits = np.array([after], np.uint64)
    for key in keys:
        bits = (bits ^ np.asarray(key).astype(np.uint64)) + np.uint64(INCREMENT)
        for shift, multiplier in MIXING_ROUNDS:
            bits = (bits ^ (bits >> shift)) * np.uint64(multiplier)
        bits ^= bits >> LAST_SHIFT
    return bits


def random_int(*keys: int, after: int = 0) -> int:
    """`random_bits` of single numbers, at a tenth of NumPy's cost."""
    bits = after
    for key in keys:
        bits = ((bits ^ int(key)) + INCREMENT) & _LOW_64_BITS
        for shift, multiplier in MIXING_ROUNDS:
            bits = ((bits ^ (bits >> shift)) * multiplier) & _LOW_64_BITS
        bits ^= bits >> LAST_SHIFT
    return bits


def random_below(limit: int, *keys: ArrayLike) -> NDArray[np.int64]:
    return (random_bits(*keys) % np.uint64(limit)).astype(np.int64)


def as_uniform(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    return (bits >> 11) * 2.0**-53


def permute(positions: NDArray[np.int64], size: int, keys: ArrayLike) -> NDArray[np.int64]:
    """Map each position through the permutation of `range(size)` that its key chooses."""
    half = np.uint64(((size - 1).bit_length() + 1) // 2 or 1)
    low = (np.uint64(1) << half) - np.uint64(1)
    values = positions.astype(np.uint64)
    round_keys = random_bits(np.broadcast_to(keys, values.shape), np.c_[:_FEISTEL_ROUNDS])
    # A Feistel network permutes a power of four; repeating it leads back into range.
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & low
        for key in round_keys[:, pending]:
            left, right = right, left ^ (random_bits(key ^ right) & low)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
