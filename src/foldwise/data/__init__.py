"""Typed tables, in memory or partitioned."""
