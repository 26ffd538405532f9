"""Covariances and the coefficient table of an unpenalized fit."""
