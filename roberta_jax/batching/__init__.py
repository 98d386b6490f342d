"""From encoded examples to arrays of a few fixed shapes, for any task."""
