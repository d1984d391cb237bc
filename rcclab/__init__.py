"""Launch A/B sweeps of a GPU collectives library on Slurm."""

__version__ = "0.1.0"
