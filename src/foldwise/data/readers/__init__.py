"""From files and data frames to raw columns."""
