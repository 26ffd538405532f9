import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, LeaveOneOut, StratifiedKFold

from foldwise.errors import FoldwiseError
from foldwise.model_selection.splitting import make_folds, validate_times


@given(st.lists(st.integers(5, 40), min_size=2, max_size=5), st.integers(2, 5))
def test_folds_are_balanced_and_stratified_for_sorted_classes(sizes, fold_count):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    folds = make_folds(fold_count, len(classes), classes=classes)
    valid = [folds.get_validation_indices(fold) for fold in range(fold_count)]
    assert sorted(np.concatenate(valid)) == list(range(len(classes)))
    assert np.ptp([len(rows) for rows in valid]) <= 1
    assert np.ptp([np.bincount(classes[rows]) for rows in valid], axis=0).max() <= 1


def test_random_state_determines_the_folds():
    first, repeated, other = (
        make_folds(5, 50, random_state=seed).block_indices for seed in (1, 1, 2)
    )
    assert first.tolist() == repeated.tolist() != other.tolist()


def test_every_fold_trains_on_a_class_of_one_row():
    classes = np.repeat([0, 1, 2], [5, 4, 1])
    folds = make_folds(5, 10, classes=classes)
    assert all(
        set(classes[folds.get_train_indices(fold)]) == {0, 1, 2} for fold in range(len(folds))
    )


@given(st.integers(0, 1000))
def test_groups_are_not_split_and_a_rare_class_stays_in_training(seed):
    random = np.random.default_rng(seed)
    groups, classes = random.integers(15, size=90).astype(str), random.integers(2, size=90)
    classes[:3] = [2, 2, 3]
    folds = make_folds(4, 90, classes=classes, groups=groups, random_state=seed)
    for fold in range(len(folds)):
        train, valid = folds.get_train_indices(fold), folds.get_validation_indices(fold)
        assert set(groups[train]).isdisjoint(groups[valid])
        assert set(classes[train]) == {0, 1, 2, 3}
        assert len(valid) > 0


def test_a_splitter_is_given_the_classes_and_the_groups():
    classes, groups = np.repeat([0.0, 1], 6), np.arange(12) % 3
    folds = make_folds(StratifiedKFold(3), 12, classes=classes)
    assert folds.get_validation_indices(0).tolist() == [0, 1, 6, 7]
    assert (
        len(set(groups[make_folds(GroupKFold(3), 12, groups=groups).get_validation_indices(0)]))
        == 1
    )


@pytest.mark.parametrize(
    ("cv", "options", "message"),
    [
        (7, {}, "at least 7 rows, and there are only 6"),
        (3, {"groups": np.arange(6) % 2}, "at least 3 groups"),
        (2, {"classes": np.arange(6)}, "Each class needs at least two rows"),
        (2, {"random_state": -1}, "random_state"),
        (1, {}, "from 2 up"),
        (2.5, {}, "from 2 up"),
        ("five", {}, "from 2 up"),
        ([], {}, "no splits"),
        ([([0, 1], [1, 2])], {}, "rows that it trains on"),
        ([([0, 1], [9])], {}, "cannot split"),
        ([([0, 1], [])], {}, "both training rows and validation rows"),
        (make_folds(2, 4), {}, "for 4 rows"),
    ],
)
def test_invalid_cv_raises(cv, options, message):
    with pytest.raises(FoldwiseError, match=message):
        make_folds(cv, 6, **options)


def test_a_fraction_is_one_stratified_validation_set():
    classes = np.repeat([0, 1, 2], [80, 20, 1])
    folds = make_folds(0.3, 101, classes=classes)
    assert len(folds) == 1
    assert np.bincount(classes[folds.get_validation_indices(0)]).tolist() == [24, 6]
    assert len(folds.get_train_indices(0)) == 71


def test_leave_one_out_uses_linear_memory():
    folds = make_folds(LeaveOneOut(), 1_000_000)
    assert folds.get_validation_indices(7).tolist() == [7]
    assert folds.get_train_indices(1)[:3].tolist() == [0, 2, 3]
    assert folds.training_sizes[0] == 999_999


@given(st.integers(0, 1000), st.booleans())
def test_forward_folds_validate_only_later_rows_of_new_groups(seed, is_grouped):
    random = np.random.default_rng(seed)
    groups = random.integers(40, size=120)
    time = groups + random.integers(3, size=120)
    folds = make_folds(4, 120, time=time, groups=groups if is_grouped else None)
    for fold in range(len(folds)):
        train, valid = folds.get_train_indices(fold), folds.get_validation_indices(fold)
        assert train.tolist() == np.flatnonzero(time < time[train].max() + 1).tolist()
        assert time[train].max() < time[valid].min()
        assert not is_grouped or set(groups[train]).isdisjoint(groups[valid])


def test_a_panel_cannot_be_split_by_both_time_and_group():
    with pytest.raises(FoldwiseError, match="only the time"):
        make_folds(3, 100, time=np.arange(100), groups=np.arange(100) % 10)


@pytest.mark.parametrize("dtype", [str, object])
def test_times_written_as_numbers_keep_their_order(dtype):
    seconds = np.arange(1_700_000_000, 1_700_900_000, 9000)
    np.testing.assert_array_equal(validate_times(seconds.astype(dtype), 100), seconds)
