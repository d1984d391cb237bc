"""The record of past nights: its format, its series and their change points."""
