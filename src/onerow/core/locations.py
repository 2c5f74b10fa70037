"""Parses the location of a table, and keeps its password out of sight. Any other place is files or a frame."""

import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from onerow.core.errors import InputError
from onerow.core.formats import Format
from onerow.core.passwords import SCHEME, SECRET_PARAMETER, USER

if TYPE_CHECKING:
    from onerow.core.config.dbt import DbtProject

# The ending of a database file -> its scheme. An existing .db file may be either engine's.
_DATABASE_FILES = {".duckdb": "duckdb", ".ddb": "duckdb", ".db": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite"}
CALLERS = "connection"  # the scheme of a table on the `connection` option
DELTA, DELTA_LOG = "delta", "_delta_log"
DELTA_ROWS = "rows"  # a Delta table's name in SQL, since it is known only by its address

_PART = r'"(?:[^"]|"")+"|[^."]+'
# The password in a location, up to the last @: after a scheme and a user, or after a user alone.
_PASSWORD = rf"(?s)({SCHEME}{USER}|^(?!.*{SCHEME})[^:/\\]+(?!:[:/\\])):(?!//)(.*)@"


@dataclass(frozen=True)
class TableLocation:
    scheme: str  # picks the backend
    address: str = field(repr=False)  # a path or a URL, which may hold a password
    path: tuple[str, ...]  # the table's name, after its schema and catalog if given; empty for a database
    connection: str = ""  # its name in onerow.toml, which is shown in place of the address
    hide: Callable[[str], str] = field(default=str, repr=False, compare=False)  # masks the values of its ${VARIABLES}
    dbt: "DbtProject | None" = None  # whose profile gave the address

    @property
    def database(self) -> str:
        return self.connection or redacted(self.address)

    @property
    def is_missing_file(self) -> bool:
        return self.scheme in _DATABASE_FILES.values() and not Path(self.address).expanduser().exists()

    @property
    def label(self) -> str:
        """The location as a user would type it, without any password."""
        if self.scheme == DELTA:
            return self.database
        return "::".join(filter(None, [self.database, self.table_name]))

    @property
    def table_name(self) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' if set(part) & set('.":') else part for part in self.path)


def table_location(place: object, *, connected: bool = False) -> TableLocation | None:
    """`connected` says that the caller gave a connection, on which a plain name is a table."""
    if not isinstance(place, str | os.PathLike):
        return place if isinstance(place, TableLocation) else None
    text = without_file_scheme(os.fspath(place))
    if "\0" in text:
        raise InputError(f"{redacted(text)!r} holds a NUL character, which no path or address can. Remove it.")
    if text.startswith("~") and os.path.expanduser(text) == text and not connected:
        raise InputError(f"{redacted(text)}: there is no such user's home. If ~ is part of the name, write ./ first.")
    if text.lower().startswith(f"{DELTA}://") or (_is_delta(text) and (not connected or set(text) & set("/\\"))):
        return TableLocation(DELTA, text, (DELTA_ROWS,))
    if in_bucket(text) or on_web(text):
        return None
    address, name = _split(text)
    if file := re.fullmatch(r"(?is)sqlite(?:\+\w+)?:///(.+)", address):  # as in SQLAlchemy
        return TableLocation("sqlite", file[1], _path(name, text))
    if url := re.match(r"([A-Za-z][A-Za-z0-9]+)(\+\w+)?://", address):
        return TableLocation(url[1].lower(), address, _path(name, text))
    _require_no_mistyped_url(text)
    if address.lower().endswith(tuple(_DATABASE_FILES)) and not os.path.isdir(address):
        return TableLocation(_scheme_of_file(address), address, _path(name, text))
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
    return place.lower().startswith(("s3://", "gs://", "az://", "abfs://", "abfss://"))


def on_web(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def without_file_scheme(place: str) -> str:
    """The path that a file:// URL names. Any other place is unchanged."""
    if not place.lower().startswith("file://"):
        return place
    from urllib.request import url2pathname

    if not (local := re.fullmatch(r"(?is)file://(?:localhost)?(/.*)", place)):
        raise InputError(f"{redacted(place)}: this names a host. Write a local path as file:///data/orders.csv.")
    return url2pathname(local[1])


def bucket_parts(address: str) -> tuple[str, str, str]:
    """The scheme, the bucket and the key."""
    scheme, _, rest = address.partition("://")
    scheme, (name, _, key) = scheme.lower(), rest.partition("/")
    account = "" if scheme in ("s3", "gs") else r"(@\w+\.(dfs|blob)\.core\.windows\.net)?"
    if not re.fullmatch(rf"[\w.-]+{account}", name) or re.search(r"\?[\w-]+=", key):
        # Not quoted, since what is out of place may be a secret.
        raise InputError(
            f"Write the address as {scheme}://bucket/path, with no credentials or parameters in it and no "
            "wildcard in the bucket's name. Credentials and the endpoint come from the environment."
        )
    return scheme, name, key


def _scheme_of_file(address: str) -> str:
    ending, path = "." + address.lower().rpartition(".")[2], Path(os.path.expanduser(address))
    if ending == ".db" and os.path.isfile(path):
        # Opening and closing the file ourselves would drop the locks of this process's SQLite connections.
        import sqlite3

        uri = f"{path.resolve().as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as file:
            if file.execute("PRAGMA page_count").fetchone()[0]:
                return "sqlite"
    return _DATABASE_FILES[ending]


def _is_delta(folder: str) -> bool:
    return bool(folder) and os.path.isdir(os.path.join(os.path.expanduser(folder), DELTA_LOG))


def _require_no_mistyped_url(text: str) -> None:
    """Taken for a path, it would put its password in messages and in the names of new folders."""
    has_password = re.search(_PASSWORD, text) or re.search(r"(?i)(^|[?&; ])(password|pwd)=", text)
    is_file = os.path.exists(text) or (Format.of(Path(text)) and not re.search(SCHEME, text))
    if has_password and not is_file:
        raise InputError(
            f"{redacted(text)}: this holds a password, but is not a URL that onerow can read. "
            "Write a table as postgresql://host/db::orders."
        )


def redacted(text: str) -> str:
    """A location with no password in it."""
    if on_web(text):  # any part of a query string may be a token
        return re.sub(r"(?s)\?.*", "?***", re.sub(r"(?s)(?<=://)[^/]*@|#.*", "", text))
    text = re.sub(f"({SECRET_PARAMETER}|^password=)[^&; ]*?(?=[&; ]|::|$)", r"\1***", text)
    return re.sub(_PASSWORD, r"\1@", text)


def secrets_in(address: str) -> list[str]:
    """Every spelling of the passwords in an address, longest first."""
    from urllib.parse import unquote

    secrets = [password for _, password in re.findall(_PASSWORD, address)]
    secrets += re.findall(f"{SECRET_PARAMETER}([^&; ]+)", address)
    pieces = [piece for secret in secrets for piece in re.split("[@/:?#]", secret) if len(piece) > 2]
    return sorted({*secrets, *map(unquote, secrets), *pieces} - {""}, key=len, reverse=True)


def _split(text: str) -> tuple[str, str | None]:
    # The last :: outside quotes, unless it is part of a password or of an IPv6 address.
    match = re.fullmatch(r'(?s)(.*?)::((?:"(?:[^"]|"")*"|[^":]|:(?!:))*)', text)
    if not match or ("://" in text and re.match(r'[^"]*(@.*[:/]|\])', match[2])):
        return text, None
    return match[1], match[2]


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
