"""Training, reading and running tokenizers."""
