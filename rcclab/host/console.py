"""Messages for the person at the terminal."""

import sys


def say(message: str) -> None:
    """Tell the user something on stderr, which keeps stdout for data."""
    print(message, file=sys.stderr, flush=True)
