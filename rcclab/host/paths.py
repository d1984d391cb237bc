"""A file name is any bytes, and a record is JSON, which holds only text."""

import msgspec

from rcclab_analysis.errors import InputError


def check_storable(*records: object) -> None:
    """Raise InputError for a path whose bytes are not text in this locale, anywhere in the records."""
    try:
        msgspec.json.encode(records)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{error.object!a} is not valid text in this locale, so it cannot be recorded. If it is UTF-8, run "
            "`export LC_ALL=C.UTF-8`. Otherwise rename it."
        ) from None
