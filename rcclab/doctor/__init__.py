"""Checks that cost seconds, made before an allocation is spent."""
