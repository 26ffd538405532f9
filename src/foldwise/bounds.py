"""Distribution-free bounds that hold for any number of independent rows."""

from foldwise.metrics.bounds import clopper_pearson, hoeffding, rows_needed

__all__ = ["clopper_pearson", "hoeffding", "rows_needed"]
