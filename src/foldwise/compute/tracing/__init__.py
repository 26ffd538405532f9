"""From NumPy code to a tape of instructions."""
