"""The study directory."""
