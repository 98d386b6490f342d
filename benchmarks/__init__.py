"""Measurements; docs/figures.md and README.md here have their commands and results."""
