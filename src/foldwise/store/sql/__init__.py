"""The export of a model as one SQL query."""
