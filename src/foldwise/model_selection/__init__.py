"""Folds, cross-validation and search."""
