import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

from foldwise.data.folds import Folds, OutOfFoldScores


def assert_same_splits(folds, splits):
    assert len(folds) == len(splits)
    for fold, (train, valid) in enumerate(splits):
        assert folds.get_train_indices(fold).tolist() == sorted(train)
        assert folds.get_validation_indices(fold).tolist() == sorted(valid)


@pytest.mark.parametrize(
    ("splitter", "max_block_count"),
    [
        (KFold(5, shuffle=True, random_state=0), 5),
        (TimeSeriesSplit(4), 5),
        (RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), 9),
        (ShuffleSplit(1, train_size=0.5, test_size=0.2, random_state=0), 3),
    ],
)
def test_splits_use_a_bounded_number_of_blocks(splitter, max_block_count):
    splits = list(splitter.split(np.zeros(53)))
    folds = Folds.from_splits(splits, 53)
    assert_same_splits(folds, splits)
    assert folds.train.shape[1] <= max_block_count


@given(st.lists(st.lists(st.sampled_from("tv-"), min_size=9, max_size=9), min_size=1, max_size=6))
def test_rows_share_a_block_exactly_when_their_roles_are_equal(roles):
    roles = np.array(roles)
    splits = [(np.flatnonzero(role == "t"), np.flatnonzero(role == "v")) for role in roles]
    folds = Folds.from_splits(splits, 9)
    assert_same_splits(folds, splits)
    assert folds.train.shape[1] == len(set(map(tuple, roles.T)))


def test_held_out_entries_are_ordered_by_fold():
    folds = Folds.from_splits([([0, 2], [3, 1]), ([1, 3], [0])], 4)
    held_out = OutOfFoldScores.from_scores(folds, [np.float32([[1, 3]]), np.float32([[0]])])
    assert held_out.row_indices.tolist() == held_out.scores[0].tolist() == [1, 3, 0]
    assert (held_out.fold_indices.tolist(), held_out.scores.dtype) == ([0, 0, 1], np.float64)
