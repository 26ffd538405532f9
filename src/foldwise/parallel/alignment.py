"""The alignment of arrays in memory and in spill files."""

CACHE_LINE_BYTES = 64
