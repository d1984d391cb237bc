"""All that a report says, as data."""
