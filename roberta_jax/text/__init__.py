"""Tokenizers, file readers and text augmentation; neither JAX nor TensorFlow."""
