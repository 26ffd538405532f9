"""Vectorised parsing. A million amounts have only a few digit patterns, such as $9,999.99.

Each pattern is matched once, and NumPy then converts the digits of all its texts together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldwise.data.column import Array

_DIGITS = b"0123456789"
_TO_NINES = bytes.maketrans(_DIGITS, b"9" * 10)
_TO_VALUES = bytes.maketrans(_DIGITS, bytes(range(10)))
_NON_DIGITS = bytes(set(range(256)) - set(_DIGITS))


@dataclass(frozen=True)
class DigitPattern:
    text: str  # with 9 for every digit
    indices: Array  # of the texts that have this pattern
    _offsets: Array  # of each of those texts in `_digits`
    _digits: Array  # the digit values of all texts

    def parse_integers(self, start: int = 0, end: int | None = None) -> Array:
        """Return, for each text, the integer formed by the digits in `text[start:end]`."""
        first, digit_count = self.text.count("9", 0, start), self.text.count("9", start, end)
        integers: Array = np.zeros(len(self.indices), np.int32 if digit_count < 10 else np.int64)
        for digits in self._digit_matrix[first : first + digit_count]:
            integers *= 10
            integers += digits
        return integers

    @cached_property
    def _digit_matrix(self) -> Array:
        return sliding_window_view(self._digits, self.text.count("9"))[self._offsets].T


def group_by_digit_pattern(texts: Sequence[str]) -> Iterator[DigitPattern]:
    if not texts:
        return
    joined = "\0".join([*texts, ""]).encode(errors="replace")
    if len(ends := np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)) > len(texts):
        yield from group_by_digit_pattern([text.replace("\0", "?") for text in texts])
        return
    patterns, codes = _factorize_bytes(joined.translate(_TO_NINES), np.append(0, ends + 1))
    digits = np.frombuffer(joined.translate(_TO_VALUES, _NON_DIGITS), np.uint8)
    digit_counts = np.array([pattern.count(b"9") for pattern in patterns])[codes]
    offsets = np.cumsum(digit_counts) - digit_counts
    order = np.argsort(codes.astype(np.min_scalar_type(len(patterns))), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for pattern, indices in zip(patterns, groups, strict=True):
        yield DigitPattern(pattern[:-1].decode(), indices, offsets[indices], digits)


def _factorize_bytes(joined: bytes, offsets: Array) -> tuple[list[bytes], Array]:
    """Return the distinct slices of `joined` between int64 `offsets`, and each slice's index."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined)]
    encoded = pa.Array.from_buffers(
        pa.large_binary(), len(offsets) - 1, buffers
    ).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)
