"""Zip archives, and http:// and file:// addresses."""

import gzip
import io
import logging
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.io.files import spool

CSV, ROWS = b"id,zip\n1,00501\n1,00501\n2,\n", [{"id": "1", "zip": "00501"}, {"id": "2", "zip": None}]
TOKEN = "?sv=1&sig=s3cret"


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_an_archive_is_a_folder(write):
    files = {"out/": "", "out/day=2/b.csv": "n\nb\n", "out\\day=1\\a.csv.gz": gzip.compress(b"n\na\n")}
    write("a.zip", zipped(files | {"__MACOSX/out/day=2/._b.csv": b"\0\5", "out/.DS_Store": b"\0"}))
    result = onerow.dedupe("a.zip")
    assert (result.data.to_pylist(), result.warnings) == ([{"n": "a", "day": 1}, {"n": "b", "day": 2}], [])
    assert rows("a.zip/**/b.csv") == rows("a.zip/out/day=2/b.csv") == [{"n": "b", "day": 2}]
    with pytest.raises(onerow.InputError, match="nothing in the archive matches"):
        rows("a.zip/c.csv")
    with pytest.raises(onerow.InputError, match="cannot be edited in place"):
        onerow.dedupe("a.zip", in_place=True)


def test_parquet_in_an_archive_keeps_the_archives_privacy(write):
    pq.write_table(pa.table({"n": [1, 1]}), buffer := io.BytesIO())
    Path(write("a.zip", zipped({"a.parquet": buffer.getvalue()}))).chmod(0o600)
    onerow.dedupe("a.zip", output="b.parquet")
    assert (rows("b.parquet"), Path("b.parquet").stat().st_mode & 0o77) == ([{"n": 1}], 0)


def with_header_byte(archive, offset, value):
    at = archive.index(b"PK\1\2") + offset
    return archive[:at] + bytes([value]) + archive[at + 1 :]


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (zipped({"../a.csv": CSV}), "points outside"),
        (zipped({"a.csv": CSV, "./a.csv": CSV}), "twice"),
        (zipped({"a.csv": CSV})[:-30], "cut short"),
        (zipped({"a.csv": CSV}, zipfile.ZIP_STORED).replace(b"00501", b"00502"), "a.zip/a.csv: cut short or damaged"),
        (with_header_byte(zipped({"a.csv": CSV}), 8, 1), "is encrypted"),
        (with_header_byte(zipped({"a.csv": CSV}), 10, 9), "deflate64, which onerow does not support"),
        (zipped({"a.csv": "a,b\n1,2\n1,2,3\n"}), "a.zip/a.csv, line 3"),
        (zipped({"a.csv": "n\n" * 2_000_000}), "which is the limit"),
        (zipped({"a.csv.gz": gzip.compress(b"n\n" * 2_000_000, 0)}), "which is the limit"),
        (zipped({"t/_delta_log/0.json": "{}", "t/a.parquet": ""}), "Delta table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_that_are_refused(write, monkeypatch, archive, message):
    monkeypatch.setattr(spool, "ALWAYS_UNPACKED", 1000)
    with pytest.raises(onerow.InputError, match=message):
        rows(write("a.zip", archive))


def test_archives_as_a_landing_folder(write, duck, monkeypatch):
    write("in/monday.zip", zipped({"a.csv": "n\n1\n"}))
    onerow.load("in/monday.zip", duck.at("t"), mode="append")
    write("in/monday.zip", zipped({"a.csv": "n\n1\n", "b.csv": "n\n2\n"}))
    write("in/tuesday.zip", zipped({"a.csv": "n\n1\n"}))
    onerow.load("in/tuesday.zip", duck.at("t"))
    monkeypatch.chdir("in")
    onerow.load("*.zip", duck.at("t"))
    onerow.load("*.zip", duck.at("t"))
    assert duck.sql("SELECT * FROM t ORDER BY 1") == [(1,), (1,), (2,)]


def test_file_urls(write, tmp_path):
    write("a b.csv", CSV)
    source, output, database = ((tmp_path / name).as_uri() for name in ("a b.csv", "c d.csv", "wh.duckdb"))
    onerow.dedupe(source, output=output)
    onerow.load(output, f"{database}::t", mode="append")
    assert (rows("c d.csv"), onerow.check("wh.duckdb::t").passed) == (ROWS, True)
    onerow.dedupe(source, in_place=True)
    assert Path("a b.csv").read_bytes() == Path("c d.csv").read_bytes()
    onerow.undo(source)
    assert Path("a b.csv").read_bytes() == CSV
    with pytest.raises(onerow.InputError, match="this is the source"):
        onerow.dedupe(source, output="a b.csv")


@pytest.fixture
def site(monkeypatch):
    """A server on the loopback address. `pages` has each path's status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Authorization"]))
            status, headers, body = server.pages.get(self.path.partition("?")[0], (404, {}, b""))
            body = body() if callable(body) else body
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.asked = {"/a.csv": (200, {}, CSV)}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_url_is_read_through_redirects_and_in_any_format(site):
    site.pages["/latest"] = (302, {"Location": "/a.csv"}, b"")
    site.pages["/a.zip"] = (200, {}, zipped({"a.csv": CSV}))
    headers = {"Content-Disposition": 'attachment; filename="x.csv"', "Content-Encoding": "gzip"}
    site.pages["/export"] = (200, headers, gzip.compress(CSV))
    site.pages["/chunks.csv"] = (
        200,
        {"Content-Length": None, "Transfer-Encoding": "chunked"},
        b"%x\r\n%s\r\n0\r\n\r\n" % (len(CSV), CSV),
    )
    assert rows(site.url.replace("//", "//me:pw@") + "/latest") == ROWS
    assert site.asked == [("/latest", "Basic bWU6cHc="), ("/a.csv", None)]
    assert rows(f"{site.url}/a.zip{TOKEN}") == rows(f"{site.url}/export") == ROWS
    assert rows(f"{site.url}/chunks.csv") == ROWS


def test_a_token_is_sent_but_never_shown_or_stored(site, cli, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "onerow")
    url = f"{site.url}/a.csv{TOKEN}"
    commands = [
        (0, "load", url, "wh.duckdb::t", "--mode", "append"),
        (0, "snapshot", url, "wh.duckdb::h", "--key", "id", "--as-of", "2026-01-01"),
        (0, "runs", "wh.duckdb::t"),
        (0, "scan", url, "--html", "scan.html"),
        (0, "keys", url),
        (0, "diff", url, url, "--key", "id"),
        (1, "check", url, "--junit", "check.xml"),
        (2, "check", url, "--key", "missing"),
        (2, "cdc", url, "wh.duckdb::c", "--key", "id", "--format", "debezium"),
        (2, "dedupe", url, "--in-place"),
        (2, "dedupe", url, "--in-place", "--enforce"),
        (2, "dedupe", url, "--view", "v"),
        (2, "dedupe", url, "-o", url),
        (2, "load", url, url, "--mode", "append"),
        (2, "undo", url),
        (2, "check", "a.csv", url),
        (2, "enforce", url, "--key", "id"),
        (2, "erase", url, "--where", "id = 1"),
        (2, "check", f"{site.url}/gone.csv{TOKEN}"),
    ]
    for code, *command in commands:
        ran = cli(*command, "--json")
        assert (ran.code, "s3cret" in ran.out + ran.err) == (code, False), (command, ran)
    assert site.asked[0] == (f"/a.csv{TOKEN}", None)
    assert "s3cret" not in caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_a_changing_body_is_fetched_once_a_run(site, duck):
    site.pages["/n.csv"] = (200, {}, lambda: f"n\n{len(site.asked)}\n".encode())
    for _ in range(2):
        onerow.load(f"{site.url}/n.csv", duck.at("t"), mode="distinct")
    assert duck.sql("SELECT * FROM t ORDER BY 1") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ((200, {}, b"\n<!DOCTYPE html>\n<html>Sign in</html>"), "a web page"),
        ((200, {"Content-Type": "text/html"}, b"<h1>Error</h1>"), "a web page"),
        ((200, {"Content-Length": 100}, CSV), "cut short"),
        ((200, {"Transfer-Encoding": "chunked"}, b"4\r\nn\n1\n\r\n"), "not fetched"),
        ((200, {"Content-Length": None}, CSV[:-5]), "where the file ends"),
        ((202, {}, b"preparing"), "status 202"),
        ((403, {}, b""), "answered 403"),
        ((302, {"Location": "ftp://127.0.0.1/a.csv"}, b""), "not secure"),
    ],
)
def test_answers_that_are_not_the_file(site, page, message):
    site.pages["/a.csv"] = page
    with pytest.raises(onerow.OnerowError, match=message) as raised:
        rows(f"{site.url}/a.csv{TOKEN}")
    assert "s3cret" not in str(raised.value)
