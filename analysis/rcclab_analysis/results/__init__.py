"""The results format: what a sweep planned, what each run did, and where each file lies.

The rank agent imports this package, so it imports no pandas, numpy or scipy.
"""
