"""Text embeddings: vectors from any model, and contrastive training on pairs."""
