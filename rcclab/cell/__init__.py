"""The cell driver: runs every arm of one cell on one allocation, and decides when each run and the cell end."""
