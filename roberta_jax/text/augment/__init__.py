"""AEDA and EDA."""
