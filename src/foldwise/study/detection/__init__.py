"""What a study infers from the data when no option states it: task, dependence and leaks."""
