"""Check one node before it runs anything."""
