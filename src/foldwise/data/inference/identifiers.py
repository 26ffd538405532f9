"""Detection of identifier and free-text columns."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from foldwise.data.column import Array, Column, ColumnType

_ID_WORDS = frozenset({"id", "uuid", "guid"})
_ENTITY_WORDS = (
    "row|record|rec|line|serial|seq|sequence|obs|observation|case|entry|sample|subject|patient"
    "|customer|client|account|invoice|order|ticket|employee"
)
_IDENTIFIER_NAME = re.compile(
    rf"unnamed\d*|indexlevel\d+|rownames?|({_ENTITY_WORDS})(id|no|nr|num|number|index|idx|key)"
)
# A measurement could also have one of these names, so the values must be consecutive too.
_COUNTER_NAME = re.compile(
    rf"|{_ENTITY_WORDS}|i|index|idx|key|(s|sl|sr)?(no|nr)|num|number|counter|rn|pk|column1"
    r"|level\d+|.*id"
    r"|(respondent|response|participant|person|member|user|student|passenger)(no|nr|num|number)?"
)
_MIN_ROW_COUNT = 5
_MIN_TEXT_WORDS = 3  # in the median label; two are usually a person's name
_SAMPLED_LABEL_LENGTH = 100
_WORD = re.compile(r"(?<!\S)(?=\S*[^\W\d_])[^\s\d@/]+(?!\S)")
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai to Khmer
ROW_NUMBER_NOTE = "counts the rows: drop it if it is only a row number"


def split_words(name: str) -> list[str]:
    """Split a name at separators and camel-case boundaries into case-folded words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_identifier_name(name: str) -> bool:
    words = split_words(re.sub(r"^ID(?=[a-z]{2})", "ID ", name))  # as in IDpol
    return bool(_ID_WORDS & {*words[:1], *words[-1:]} or _IDENTIFIER_NAME.fullmatch("".join(words)))


def is_row_counter(values: Array) -> bool:
    """Return True if `values` is 0, 1, 2, ... or 1, 2, 3, ..."""
    if len(values) < _MIN_ROW_COUNT or values[0] not in (0, 1):
        return False
    return bool(values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all())


def is_identifier_candidate(name: str) -> bool:
    """Return True if numbers under `name` can be identifiers. Distinct values never suffice."""
    return is_identifier_name(name) or bool(_COUNTER_NAME.fullmatch("".join(split_words(name))))


def classify_numbers(column: Column) -> ColumnType:
    """Return `identifier` or `number`."""
    if not is_identifier_candidate(column.name):
        return ColumnType.number
    present = np.sort(column.values[~column.is_missing])
    if not len(present) or (present != np.round(present)).any():
        return ColumnType.number
    distinct_count = 1 + int(np.count_nonzero(np.diff(present)))
    return classify_integers(column.name, len(present), distinct_count, present[0], present[-1])


def classify_integers(
    name: str, present_count: int, distinct_count: int, minimum: float, maximum: float
) -> ColumnType:
    """Return `identifier` or `number`, for a `name` that `is_identifier_candidate`."""
    if present_count < _MIN_ROW_COUNT:
        return ColumnType.number
    if is_identifier_name(name):
        is_identifier = distinct_count - 1 >= present_count / 2
    else:
        is_consecutive = distinct_count == present_count == maximum - minimum + 1
        is_identifier = is_consecutive and minimum in (0, 1)
    return ColumnType.identifier if is_identifier else ColumnType.number


def classify_labels(levels: Sequence[str], present_count: int) -> ColumnType:
    """Return `category`, `identifier` or `text`, from the cardinality and the words per label."""
    level_count = len(levels)
    is_high_cardinality = level_count >= max(10, 0.9 * present_count) or level_count > max(
        50, present_count / 2
    )
    if not is_high_cardinality and level_count <= 50:
        return ColumnType.category
    sample = levels[:: 1 + level_count // 1000]
    if not is_high_cardinality and np.median([len(label.split()) for label in sample]) <= 6:
        return ColumnType.category
    is_text = (
        np.median(list(map(_count_words, sample[:: 1 + len(sample) // 200]))) >= _MIN_TEXT_WORDS
    )
    return ColumnType.text if is_text else ColumnType.identifier


def is_ideograph(character: str) -> bool:
    """Return True for a letter of Chinese, Japanese or Korean, which is a syllable or a word."""
    return character.isalpha() and unicodedata.east_asian_width(character) == "W"


def _count_words(label: str) -> float:
    """Count no token with a digit or an address in it. Scripts without spaces count by length."""
    label = label[:_SAMPLED_LABEL_LENGTH]
    count = len(_WORD.findall(label))
    if label.isascii():
        return count
    return max(count, sum(map(is_ideograph, label)) / 2, len(_UNSPACED_SCRIPTS.findall(label)) / 8)
