"""Type inference: from raw columns to numbers, dates and categories."""
