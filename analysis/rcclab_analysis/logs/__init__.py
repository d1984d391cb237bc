"""Read steps, tables and library facts from logs.

The rank agent imports this package, so it imports no pandas, numpy or scipy.
"""
