"""Hessian approximations that precondition L-BFGS. `base` defines the interface."""
