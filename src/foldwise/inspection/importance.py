"""Permutation importance by input column, from the fold models and their encoded rows.

It fits no model, and scores a bounded sample. A date's features are permuted together, as are a
number and its missing-value indicator.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores, Scorer
from foldwise.inspection.curves import Importance
from foldwise.metrics.evaluation import measure_bias
from foldwise.metrics.interval import Floats, Indices
from foldwise.metrics.scoring import Scoring
from foldwise.model_selection.predictors import convert_scores
from foldwise.preprocessing.preprocessor import Preprocessor

MAX_MEASURED_COLUMNS = 24
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2000, 20_000  # between them, an eighth of the rows
_MAX_REPEATS = 4  # permutations of a table with under MIN_SAMPLE_ROWS rows
_MAX_SCREENED_GROUPS, _SCREENED_ROWS = 256, 16_384  # the rows are a total over the groups
_MAX_BATCH_ROWS, _MAX_BATCH_CELLS = 4096, 1 << 20  # a network compiles a kernel for more rows


class FeatureIndices(NamedTuple):
    """The indices into `numbers`, `codes` and `texts` of `Features` that change together."""

    numbers: list[int]
    codes: list[int]
    texts: Sequence[int] = ()


def locate_columns(preprocessor: Preprocessor) -> dict[str, FeatureIndices]:
    """Return the features of each input column."""
    columns = {name: FeatureIndices([], []) for name in preprocessor.encoders}
    for index, source in enumerate(preprocessor.number_sources):
        columns[preprocessor.names[source]].numbers.append(index)
    for index, source in enumerate(preprocessor.category_sources):
        columns[preprocessor.names[source]].codes.append(index)
    for index, encoder in enumerate(preprocessor.text_encoders):
        columns[encoder.name] = columns[encoder.name]._replace(texts=[index])
    return columns


def score_substitutions(
    score: Scorer,
    features: Features,
    rows: Indices,
    indices: FeatureIndices,
    numbers: Array,
    codes: Array,
) -> Floats:
    """Return the (outputs, rows) scores of `rows` with `numbers` and `codes` at `indices`.

    A score is not finite where the new values leave a formula's domain.
    """
    width, scores = features.numbers.shape[1] + features.codes.shape[1], []
    batch_size = int(np.clip(_MAX_BATCH_CELLS // max(width, 1), 1, _MAX_BATCH_ROWS))
    for start in range(0, len(rows), batch_size):
        span = slice(start, start + batch_size)
        batch = features.take(rows[span])  # a copy, as the indices are an array
        batch.numbers[:, indices.numbers], batch.codes[:, indices.codes] = (
            numbers[span],
            codes[span],
        )
        with np.errstate(all="ignore"):
            scores.append(score(batch))
    return np.hstack(scores)


@dataclass(frozen=True)
class _FoldSample:
    """Validation rows of one fold, in random order, with the model that did not train on them."""

    score: Scorer
    features: Features
    scores: Floats  # (outputs, rows)

    def score_permutation(self, indices: FeatureIndices, shift: int) -> Floats:
        """Give each row the values of the row `shift` before it. Equal values need no scoring."""
        numbers, codes = (
            self.features.numbers[:, indices.numbers],
            self.features.codes[:, indices.codes],
        )
        new_numbers, new_codes = np.roll(numbers, shift, axis=0), np.roll(codes, shift, axis=0)
        is_changed = (numbers != new_numbers).any(axis=1) | (codes != new_codes).any(axis=1)
        rows, texts = np.flatnonzero(is_changed | bool(indices.texts)), list(self.features.texts)
        for index in indices.texts:
            texts[index] = texts[index]._replace(indices=np.roll(texts[index].indices, shift))
        features = replace(self.features, texts=tuple(texts))
        scores = self.scores.copy()
        if len(rows):
            scores[:, rows] = score_substitutions(
                self.score, features, rows, indices, new_numbers[rows], new_codes[rows]
            )
        return np.where(np.isfinite(scores), scores, self.scores)


def compute_held_out_importance(
    model: Any, features: Features, held_out: OutOfFoldScores, scoring: Scoring, seed: int
) -> Importance:
    """Permute each column among a fold's validation rows, and score them with that fold's model.

    No row is scored by a model that trained on it, so overfitting cannot inflate the result.
    """
    random, entry_count = np.random.default_rng(seed), len(held_out.row_indices)
    size = int(np.clip(entry_count // 8, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    entries = random.choice(entry_count, min(size, entry_count), replace=False)
    columns = _screen_columns(locate_columns(model.encoding_), features, held_out, entries)

    entries = entries[np.argsort(held_out.fold_indices[entries], kind="stable")]
    samples, order = list(_iter_fold_samples(features, held_out, entries)), np.argsort(entries)
    sampling = scoring.design.sampling.select_entries(np.isin(np.arange(entry_count), entries))
    assert sampling is not None
    metric, target = scoring.metric, scoring.target[entries[order]]

    def compute_losses(scores: Sequence[Floats]) -> Floats:
        predictions = convert_scores(model, np.hstack(scores)[:, order], metric.prediction_type)
        return metric.compute_losses(predictions, target, sampling.normalized_weights)

    losses, rises = compute_losses([sample.scores for sample in samples]), {}
    # A shift by a fold's row count would permute nothing.
    max_shift = min(
        _MAX_REPEATS, size // len(entries), *(s.features.row_count - 1 for s in samples)
    )
    for name, indices in columns.items():
        permuted = np.mean(
            [
                compute_losses([sample.score_permutation(indices, shift) for sample in samples])
                for shift in range(1, max(max_shift, 1) + 1)
            ],
            axis=0,
        )
        permuted = np.where(np.isfinite(permuted), permuted, losses)
        slope = metric.compute_secant_slope(*map(sampling.compute_mean, (permuted, losses)))
        rise = measure_bias(permuted - losses, sampling).scale_by(slope)
        # With one cluster there is no interval, and study.json cannot hold −∞.
        rises[name] = rise if np.isfinite(rise.low) else replace(rise, low=0.0, high=np.inf)
    names = sorted(rises, key=lambda name: -rises[name].estimate)
    return Importance(metric.name, names, [rises[name] for name in names])


def _iter_fold_samples(
    features: Features, held_out: OutOfFoldScores, entries: Indices
) -> Iterator[_FoldSample]:
    for fold, score in enumerate(held_out.scorers):
        if len(rows := held_out.row_indices[entries[held_out.fold_indices[entries] == fold]]):
            sample = features.take(rows)
            sample = replace(sample, numbers=np.ascontiguousarray(sample.numbers))
            yield _FoldSample(score, sample, score(sample))


def _screen_columns(
    columns: dict[str, FeatureIndices],
    features: Features,
    held_out: OutOfFoldScores,
    entries: Indices,
) -> dict[str, FeatureIndices]:
    """Keep the columns whose permutation changes one fold's scores most. This reads no target.

    Very many columns are permuted in groups, of which each round keeps a quarter.
    """
    names = np.array(list(columns), object)
    entries = entries[held_out.fold_indices[entries] == held_out.fold_indices[entries].max()]
    while len(names) > MAX_MEASURED_COLUMNS:
        groups = np.array_split(names, min(len(names), _MAX_SCREENED_GROUPS))
        (sample,) = _iter_fold_samples(features, held_out, entries[: _SCREENED_ROWS // len(groups)])
        changes = []
        for group in groups:
            indices = FeatureIndices(
                [index for name in group for index in columns[name].numbers],
                [index for name in group for index in columns[name].codes],
                [index for name in group for index in columns[name].texts],
            )
            changes.append(np.square(sample.score_permutation(indices, 1) - sample.scores).sum())
        kept_count = MAX_MEASURED_COLUMNS if len(groups) == len(names) else len(groups) // 4
        kept = np.argsort(np.negative(changes), kind="stable")[:kept_count]
        names = np.concatenate([groups[index] for index in np.sort(kept)])
    return {name: columns[name] for name in names}
