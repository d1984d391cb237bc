"""Make a workload trace a few of its steps: by its own switches, or by a hook in its Python."""
