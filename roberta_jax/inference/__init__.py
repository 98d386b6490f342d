"""Stored models at work."""
