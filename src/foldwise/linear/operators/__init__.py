"""Products with the design matrix, summed over the rows. `base` defines the interface."""
