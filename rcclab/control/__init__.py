"""Start, watch, resume and cancel a sweep."""
