"""Encoding of typed tables as features, and of features as a design matrix."""
