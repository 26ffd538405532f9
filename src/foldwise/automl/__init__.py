"""The job of `foldwise fit`: cross-validate a portfolio of models, combine them, select one."""
