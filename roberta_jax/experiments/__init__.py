"""Many runs at once: sweeps, reports and the GLUE submission."""
