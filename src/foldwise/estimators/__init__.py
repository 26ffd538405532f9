"""One scikit-learn estimator class for each model."""
