"""Presets, one file per family. Each file has `get_config`."""
