"""Minimizers of the penalized loss. `base` defines the interface, and `selection` picks one."""
