"""The mesh, the cluster, and what each chip can do."""
