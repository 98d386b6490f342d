"""Users' files, as documents or as records."""
