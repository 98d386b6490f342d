"""The encoder and its heads, in Flax NNX."""
