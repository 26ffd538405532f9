"""Drift: differences between the columns of new rows and those of the training rows."""
