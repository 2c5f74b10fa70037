"""A file at an http:// or https:// address. It is fetched once a run, so that every pass reads the same bytes."""

import hashlib
import re
import shutil
import string
from base64 import b64encode
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path, PurePosixPath
from typing import IO, Any, ClassVar
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from onerow.backends.session import Session
from onerow.core.errors import EngineError, InputError
from onerow.core.formats import Format
from onerow.core.locations import redacted

_TIMEOUT = 60  # seconds without an answer
_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*(<[?!][^<>]*>\s*)*<(!doctype html|html|head|body)\b")


@dataclass(frozen=True)
class Download:
    """A `Stored` file from the web. `url` has no query string, since that often holds a token."""

    url: str
    size: int
    version: str
    name: str  # whose extension gives the format
    copy: Path
    has_ranges: ClassVar[bool] = False

    def open(self) -> IO[bytes]:
        return self.copy.open("rb")


def download(address: str, session: Session) -> Download:
    if (Download, address) not in session.caches:
        session.progress.step("Downloading")
        session.caches[Download, address] = _fetched(address, session.scratch_file())
    fetched: Download = session.caches[Download, address]
    return fetched


def _fetched(address: str, copy: Path) -> Download:
    url = redacted(address).partition("?")[0]
    try:
        with build_opener(_Redirects).open(_request(address), timeout=_TIMEOUT) as response, copy.open("wb") as target:
            shutil.copyfileobj(response, target)
    except HTTPError as error:
        kind = EngineError if error.code >= 500 or error.code == 429 else InputError
        raise kind(
            f"{url}: the server answered {error.code}. Check the address, and that it has not expired."
        ) from None
    except (URLError, HTTPException, ConnectionError, TimeoutError, ValueError) as error:
        # Only the operating system's words are quoted, since the library's may hold the query string.
        cause = getattr(getattr(error, "reason", error), "strerror", None) or type(error).__name__
        raise EngineError(f"{url}: not fetched ({cause}). Check the address and the network, and run again.") from None
    if response.length:
        raise EngineError(f"{url}: the download was cut short by {response.length:,} bytes. Run again.")
    with copy.open("rb") as file:
        version = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        start = file.read(4096)
    is_page = _PAGE.match(start) or (response.headers.get_content_type() == "text/html" and start.lstrip()[:1] == b"<")
    if is_page or response.status != 200:
        sent = "a web page, perhaps a login or an error" if is_page else f"status {response.status}"
        raise InputError(f"{url}: the server sent {sent}, instead of the file. Use its direct download link.")
    if response.length is None and not response.chunked:
        raise InputError(
            f"{url}: the server does not say where the file ends, so a download that was cut short would look whole. "
            "Download the file, check it, and name the copy as the source."
        )
    return Download(url, copy.stat().st_size, version, _name(url, response), copy)


def _request(address: str) -> Request:
    parts = urlsplit(quote(address, safe=string.punctuation))
    credentials, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "onerow"})
    if credentials:  # for this host alone, and not for one that it redirects to
        request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(credentials).encode()).decode()}")
    return request


def _name(url: str, response: HTTPResponse) -> str:
    """The address's own name for the file, or else the server's."""
    names = [urlsplit(url).path, response.headers.get_filename(""), urlsplit(response.url).path]
    name = next((name for name in names if Format.of(PurePosixPath(name)) or name.lower().endswith(".zip")), "file")
    is_packed = response.headers.get("Content-Encoding") == "gzip" and not name.lower().endswith(".gz")
    return PurePosixPath(name).name + (".gz" if is_packed else "")


class _Redirects(HTTPRedirectHandler):
    def redirect_request(self, request: Request, *details: Any) -> Request | None:
        if (scheme := urlsplit(details[-1]).scheme) not in ("https", request.type):
            raise InputError(
                f"{redacted(request.full_url)}: it redirects to {scheme}://, which is not secure. "
                "If you trust that address, name it as the source."
            )
        return super().redirect_request(request, *details)
