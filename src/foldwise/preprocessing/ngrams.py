"""Hashes of the word and character n-grams of texts, computed on arrays of code points.

Saved models depend on their exact bits.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array
from foldwise.data.hashing import splitmix64
from foldwise.data.inference.identifiers import is_ideograph

MAX_TEXT_LENGTH = 10_000  # characters; the rest of a longer text is ignored
CHARACTER_FLAG = 1 << 31  # set in the hash of a character n-gram, and of no word n-gram

_SPACE, _LETTER, _SYMBOL = range(3)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK_LENGTH = 1 << 15  # characters, so that the temporary arrays fit in the cache


class NgramCounts(NamedTuple):
    """One entry for each distinct n-gram of each of some consecutive texts, sorted by hash."""

    text_count: int
    hashes: Array  # (entries,) uint32
    text_indices: Array  # (entries,)
    counts: Array  # (entries,)


def iter_ngram_counts(texts: Sequence[str]) -> Iterator[NgramCounts]:
    """Count the words, word pairs and character 4-grams of one chunk of `texts` at a time."""
    chunk, length = list[str](), 0
    for text in texts:
        normalized = unicodedata.normalize("NFKC", text[:MAX_TEXT_LENGTH]).casefold()
        chunk.append(f" {' '.join(normalized[:MAX_TEXT_LENGTH].split())} ")
        if (length := length + len(chunk[-1])) >= _CHUNK_LENGTH:
            yield _count_ngrams(chunk)
            chunk, length = [], 0
    if chunk:
        yield _count_ngrams(chunk)


def _count_ngrams(texts: list[str]) -> NgramCounts:
    """Each of `texts` starts and ends with a space."""
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.array(list(map(len, texts)))
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), lengths)
    words, starts = _hash_words(points)
    # An empty text has one n-gram of its own, so that a model can learn its effect.
    keys = [np.flatnonzero(lengths == 2).astype(np.uint64)]
    word_owners = owners[starts]
    is_pair = word_owners[:-1] == word_owners[1:]
    # A 4-gram may start or end with a space, so it spans neither two words nor two texts.
    is_inner = (points[1:-2] != ord(" ")) & (points[2:-1] != ord(" "))
    keys += [
        _make_keys(words, 1, np.arange(len(words)), word_owners),
        _make_keys(words, 2, np.flatnonzero(is_pair), word_owners),
        _make_keys(points, 4, np.flatnonzero(is_inner), owners) | np.uint64(CHARACTER_FLAG << 32),
    ]
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return NgramCounts(
        len(texts), (distinct >> 32).astype(np.uint32), distinct.astype(np.int32), counts
    )


def _hash_words(points: Array) -> tuple[Array, Array]:
    """Return the hash and the start of each word: a run of letters and digits, or one symbol."""
    distinct = np.flatnonzero(np.bincount(points))
    table = np.zeros(distinct[-1] + 1, np.uint8)
    table[distinct] = list(map(_classify_character, distinct.tolist()))
    classes = table[points]
    is_start = (classes != _LETTER) | (np.roll(classes, 1) != _LETTER)
    starts = np.flatnonzero(is_start)
    positions = np.arange(len(points)) - np.repeat(starts, np.diff(starts, append=len(points)))
    hashes = np.add.reduceat(splitmix64((positions << 32 | points).astype(np.uint64)), starts)
    is_word = classes[starts] != _SPACE
    return hashes[is_word], starts[is_word]


@cache
def _classify_character(point: int) -> int:
    """An ideograph is a symbol, as its script has no spaces. A combining mark is a letter."""
    if (character := chr(point)) == " ":
        return _SPACE
    is_letter = unicodedata.category(character)[0] in "LMN" and not is_ideograph(character)
    return _LETTER if is_letter else _SYMBOL


def _make_keys(tokens: Array, length: int, starts: Array, owners: Array) -> Array:
    """Return hash·2³² + owner, with a 31-bit hash of the `length` tokens at each of `starts`."""
    hashes = np.zeros(len(starts), np.uint64)
    for shift in range(length):
        hashes ^= (hashes >> 32) ^ tokens[shift:][starts]
        hashes *= _MULTIPLIER
    return hashes >> 33 << 32 | owners[starts]
