"""Partitions on threads, on disk and on Dask."""
