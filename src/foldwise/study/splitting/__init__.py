"""The test split and the folds of a study."""
