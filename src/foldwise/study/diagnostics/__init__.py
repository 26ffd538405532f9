"""Findings, effects and diagnostics for the report."""
