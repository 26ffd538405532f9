"""Gradient-boosted trees. XGBoost grows them; storage and prediction use plain arrays."""
