"""Block coordinate descent for the group lasso."""
