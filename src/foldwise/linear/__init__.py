"""Generalized linear models, with all folds fitted together.

An operator (`operators/`) reduces over the rows. A solver (`solvers/`) minimizes the penalized loss
at one α from those reductions, and `path` runs it along a grid of α. `inference/` gives the
standard errors of an unpenalized fit.

A "fit" is the model of one fold or, at the last index, the model of all rows. A "pass" is one
reduction over the rows. `coefficients` multiply the design's terms and `theta` (θ) the standardized
terms. Both have shape (fits, outputs, 1 + terms), with the intercept first.
"""
