"""This machine's processes, locks and files."""
