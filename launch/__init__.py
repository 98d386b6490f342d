"""Start a command on a Cloud TPU pod or a Slurm cluster."""
