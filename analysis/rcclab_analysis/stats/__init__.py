"""Intervals and verdicts on plain numbers."""
