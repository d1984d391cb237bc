"""Slurm, and its local counterpart."""
