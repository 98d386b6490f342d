"""What a model is trained to do: inputs, loss, decoding and metrics."""
