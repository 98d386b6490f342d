"""A run's settings, identity and workdir, and the one function that trains."""
