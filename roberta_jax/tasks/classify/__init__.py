"""Classes and numbers for texts: the user's own files, and GLUE."""
