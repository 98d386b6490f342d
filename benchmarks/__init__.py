"""Measurements; docs/performance.md has their commands and results."""
