"""Metrics, and confidence intervals for their estimates."""
