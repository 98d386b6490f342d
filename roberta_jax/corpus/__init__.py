"""Prepared corpora and the pretraining stream."""
