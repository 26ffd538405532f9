"""64-bit hashes of cells that are the same in every partition and on every machine.

Saved splits and fingerprints depend on their exact bits.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from foldwise.data.column import Array, Column

_MISSING_HASH = 0x7FF8_0000_7FF8_0000  # the hash of the canonical NaN
_ROW_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK_ROWS = 15_000  # so that the temporary arrays fit in the cache


def splitmix64(x: Array) -> Array:
    """Apply the SplitMix64 finaliser, a bijection on uint64."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def hash_cells(column: Column) -> Array:
    """Return (row_count,) uint64 hashes, equal for equal cells."""
    if column.levels is not None:
        labels = [label.encode(errors="surrogatepass") for label in column.levels]
        high, low = (np.fromiter(map(f, labels), np.uint64) for f in (zlib.crc32, zlib.adler32))
        return np.append(splitmix64(high << 32 | low), np.uint64(_MISSING_HASH))[column.values]
    return _hash_numbers(column.values)


def hash_rows(columns: Sequence[Array]) -> Array:
    """Return (row_count,) uint64 hashes, equal for rows that are equal in all `columns`."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for chunk in _make_chunks(len(hashes)):
        chunk_hashes = hashes[chunk]
        for column in columns:
            chunk_hashes += _hash_numbers(column[chunk])
            chunk_hashes *= _ROW_MULTIPLIER
            chunk_hashes ^= chunk_hashes >> 29
    return hashes


def compute_checksum(column: Column, keys: Array) -> int:
    """Return an integer congruent to Σ key·hash(cell) modulo 2⁶⁴."""
    if column.levels is not None:
        return int(hash_cells(column) @ keys)
    chunks = _make_chunks(len(keys))
    return sum(int(_hash_numbers(column.values[chunk]) @ keys[chunk]) for chunk in chunks)


def compute_digest(checksums: Mapping[str, int], row_count: int) -> str:
    """Return the SHA-256 digest of `row_count` and the column `checksums`, in any order."""
    pairs = sorted((name, checksum % 2**64) for name, checksum in checksums.items())
    return hashlib.sha256(json.dumps([row_count, pairs]).encode()).hexdigest()


def _hash_numbers(values: Array) -> Array:
    # Zero and NaN each have several bit patterns.
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> 32
    bits[np.isnan(values)] = _MISSING_HASH
    return bits


def _make_chunks(row_count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS)]
