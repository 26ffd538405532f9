"""Fit an estimator as a study does, and return its out-of-fold scores."""

from dataclasses import replace


def fit_with_folds(model, X, y, folds, sample_weight=None, **dataset_fields):
    data = model.prepare_dataset(X, y, sample_weight, None, folds)
    return model.fit_dataset(replace(data, requires_held_out=True, **dataset_fields))
