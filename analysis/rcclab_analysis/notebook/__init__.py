"""`load` and `load_history`, and their DataFrames."""
