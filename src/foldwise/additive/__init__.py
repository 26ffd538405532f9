"""Additive models: penalised splines, shrunken levels and pairwise interactions.

`axes`, `model` and `effects` describe a fitted model, and do not import Numba.
"""
