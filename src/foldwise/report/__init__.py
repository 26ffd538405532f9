"""Plots, plain words and one self-contained HTML page, from plain result objects."""
