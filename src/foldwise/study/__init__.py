"""The workflow: split the data, select a model, and record each evaluation on the test set."""
