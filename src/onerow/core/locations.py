"""Which table a location names. Anything else is a file, a folder or a frame."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from onerow.core.errors import InputError
from onerow.core.formats import Format

DUCKDB_SUFFIXES = (".duckdb", ".ddb", ".db")
CALLERS = "connection"  # the scheme of a table on the `connection` option
DELTA, DELTA_LOG = "delta", "_delta_log"
DELTA_ROWS = "rows"  # what statements call a Delta table, whose address is all the name that it has

_PART = r'"(?:[^"]|"")+"|[^."]+'
_SECRET_NAME = r"(?i)[?&; ]\w*(?:password|pwd|passcode|token|secret|key)\w*="


@dataclass(frozen=True)
class TableLocation:
    scheme: str  # picks the backend
    address: str = field(repr=False)  # a path or a URL, which may hold a password
    path: tuple[str, ...]  # the table's name, after its schema and catalog if given; empty for a database
    connection: str = ""  # its name in onerow.toml, which is shown in place of the address
    hide: Callable[[str], str] = field(default=str, repr=False, compare=False)  # takes its variables out of a message

    @property
    def database(self) -> str:
        return self.connection or redacted(self.address)

    @property
    def label(self) -> str:
        """As it can be typed again, less any password."""
        if self.scheme == DELTA:
            return self.database
        quoted = ['"' + part.replace('"', '""') + '"' if set(part) & set('.":') else part for part in self.path]
        return "::".join(filter(None, [self.database, ".".join(quoted)]))


def table_location(place: object, *, connected: bool = False) -> TableLocation | None:
    """`connected` says that the caller gave a connection, on which a plain name is a table."""
    if not isinstance(place, str | os.PathLike):
        return None
    text = os.fspath(place)
    if "\0" in text:
        raise InputError(f"{redacted(text)!r} holds a NUL character, which no path or address can. Remove it.")
    if text.startswith("~") and os.path.expanduser(text) == text and not connected:
        raise InputError(f"{redacted(text)}: there is no such user's home. If ~ is part of the name, write ./ first.")
    if text.lower().startswith(f"{DELTA}://") or (is_delta(text) and (not connected or set(text) & set("/\\"))):
        return TableLocation(DELTA, text, (DELTA_ROWS,))
    if in_bucket(text):
        return None
    address, name = _split(text)
    if url := re.match(r"([A-Za-z][A-Za-z0-9]+)(\+\w+)?://", address):
        return TableLocation(url[1].lower(), address, _path(name, text))
    if address.lower().endswith(DUCKDB_SUFFIXES) and not os.path.isdir(address):
        return TableLocation("duckdb", address, _path(name, text))
    if os.path.exists(text) and not connected:
        return None
    if name is not None or (isinstance(place, str) and not connected and not set(text) & set("./\\*") and text != "-"):
        from onerow.core.config.connections import named_database

        if database := named_database(address, required=name is not None):
            return replace(database, path=_path(name, text))
    if name is not None:
        raise InputError(
            f"{redacted(text)}: {redacted(address)!r} is not a database that onerow knows. "
            "Write a table as wh.duckdb::orders or postgresql://host/db::orders."
        )
    is_file = Format.of(Path(text)) or text == "-" or set(text) & set("/\\*") or not isinstance(place, str)
    return TableLocation(CALLERS, "", _path(text, text)) if connected and not is_file else None


def in_bucket(place: str) -> bool:
    return place[:5].lower() in ("s3://", "gs://")


def bucket_parts(address: str) -> tuple[str, str, str]:
    """The scheme, the bucket and the key."""
    scheme, (name, _, key) = address[:2].lower(), address[5:].partition("/")
    if not re.fullmatch(r"[\w.-]+", name) or re.search(r"\?[\w-]+=", key):
        # Not quoted, since what is out of place may be a secret.
        raise InputError(
            f"Write the address as {scheme}://bucket/path, with no credentials or parameters in it and no "
            "wildcard in the bucket's name. Credentials and the endpoint come from the environment."
        )
    return scheme, name, key


def is_delta(folder: str | Path) -> bool:
    return bool(folder) and os.path.isdir(os.path.join(os.path.expanduser(folder), DELTA_LOG))


def require_outside_delta(place: str, files: Iterable[Path]) -> None:
    """Only its log says which of a Delta table's files hold its rows, and each must stay as it was written."""
    folders = {folder for parent in {file.parent for file in files} for folder in (parent / "_").resolve().parents}
    if table := next(filter(is_delta, sorted(folders)), None):
        raise InputError(f"{place}: this reaches into the files of a Delta table. Name the table alone: {table}")


def redacted(text: str) -> str:
    """A location with no password in it."""
    text = re.sub(f"({_SECRET_NAME[4:]})[^&; ]*?(?=[&; ]|::|$)", r"\1***", text, flags=re.IGNORECASE)
    # To the last @, since a password that should have been escaped may hold one.
    return re.sub(r"(://[^:/@]*):(?!//).*@", r"\1@", text, flags=re.DOTALL)


def secrets_in(address: str) -> list[str]:
    """Every spelling of the passwords in an address, longest first."""
    from urllib.parse import unquote

    found = re.findall(r"://[^:/@]*:(.*)@", address, re.DOTALL) + re.findall(f"{_SECRET_NAME}([^&; ]+)", address)
    pieces = [piece for secret in found for piece in re.split("[@/:?#]", secret) if len(piece) > 2]
    return sorted({*found, *map(unquote, found), *pieces} - {""}, key=len, reverse=True)


def _split(text: str) -> tuple[str, str | None]:
    # The last :: outside quotes, unless it is part of a password or of an IPv6 address.
    found = re.fullmatch(r'(?s)(.*?)::((?:"(?:[^"]|"")*"|[^":]|:(?!:))*)', text)
    if not found or ("://" in text and re.match(r'[^"]*(@.*[:/]|\])', found[2])):
        return text, None
    return found[1], found[2]


def _path(name: str | None, text: str) -> tuple[str, ...]:
    if not name:
        return ()
    if not re.fullmatch(rf"({_PART})(\.({_PART})){{0,2}}", name) or "\0" in name:
        raise InputError(
            f"{redacted(text)}: cannot read the table's name. Write table or schema.table, with double quotes "
            'around a part that holds a dot or a quote, and "" for each quote inside.'
        )
    return tuple(part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_PART, name))


def is_glob(place: str) -> bool:
    return bool(set(place) & set("*?["))
