"""Download one file over HTTP."""

import base64
import http.client
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rcclab.host import logins, secrets
from rcclab.overlay import space
from rcclab.overlay.unpacking import MOST_BYTES

_SILENT_SECONDS = 60


class Version(NamedTuple):
    """The headers that change when the file does."""

    etag: str | None
    modified: str | None
    length: str | None

    def vouches_for(self, earlier: "Version") -> bool:
        """A length alone does not: two builds of a library often have the same."""
        return self == earlier and bool(self.etag or self.modified)


class DownloadError(Exception):
    """The message is a phrase, with no password in it."""


class _RefusedError(DownloadError):
    """The server answered with an error."""


def version(address: str, proxy: str | None) -> Version:
    try:
        with _opened(address, "HEAD", proxy) as response:
            return _version(response)
    except _RefusedError:  # A signed address is good for GET alone. The content is left unread.
        with _opened(address, "GET", proxy) as response:
            return _version(response)


def download(address: str, file: Path, proxy: str | None) -> Version:
    with file.open("wb") as target, _opened(address, "GET", proxy) as response:
        expected, most = response.length, min(MOST_BYTES, shutil.disk_usage(file.parent).free)
        while max(target.tell(), expected or 0) <= most:
            if not (chunk := response.read(1 << 20)):
                if expected and target.tell() < expected:
                    raise DownloadError(f"it was cut short, at {target.tell():,} of {expected:,} bytes")
                return _version(response)
            target.write(chunk)
    why = "the limit" if most == MOST_BYTES else "the room in the cache"
    raise DownloadError(f"it is larger than {why}, which is {space.readable(most)}")


def _version(response: http.client.HTTPResponse) -> Version:
    return Version(*map(response.headers.get, ("ETag", "Last-Modified", "Content-Length")))


@contextmanager
def _opened(address: str, method: str, proxy: str | None) -> Iterator[http.client.HTTPResponse]:
    try:
        parts = urlsplit(address)
        login, _, host = parts.netloc.rpartition("@")
        request = urllib.request.Request(logins.reveal(parts._replace(netloc=host).geturl()), method=method)
        if login:
            user, _, password = logins.reveal(login).partition(":")
            encoded = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {encoded}")  # It is for this server alone.
        proxies = dict.fromkeys(("http", "https"), logins.reveal(proxy)) if proxy else None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
        with opener.open(request, timeout=_SILENT_SECONDS) as response:
            yield response
    except urllib.error.HTTPError as error:
        raise _RefusedError(f"the server answered {error.code} {http.client.responses.get(error.code, '')}") from None
    except http.client.IncompleteRead:
        raise DownloadError("it was cut short") from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise DownloadError(secrets.hidden(str(getattr(error, "reason", error))).rstrip(".")) from None
