"""Names and cells in the page, the terminal and the printed commands."""

import csv
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import onerow
from onerow.core import shell
from tests.conftest import unavailable

MARKUP = "<script>document.title='run'</script><img src=x>"
NAMES = ["$(touch owned); `touch owned`", "-a,'b\" *", "line\nbreak\x1b[31m", MARKUP, "{{ 7*7 }} 名前"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def write_versions(path, key):
    rows = [[n, MARKUP, f"Town {n}", 1.5 * n, "2026-01-01 10:00:01"] for n in range(1, 9)]
    rows.append([1, MARKUP, "Town 1", 99.5, "2026-01-02 11:00:01"])
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([[key, "remark", "town", f"{key} cost", "updated_at"], *rows])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", NAMES)
def test_the_printed_fix_runs_in_a_shell(cli, tmp_path, name):
    write_versions(tmp_path / "it's $HOME.csv", name)
    report = cli("scan", "it's $HOME.csv").err
    assert "\x1b" not in report
    command = next(line for line in report.splitlines() if line.startswith("  onerow dedupe"))
    script = f'onerow() {{ "$PYTHON" -m onerow "$@"; }}\n{command}'
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(Path(onerow.__file__).parents[1])}
    subprocess.run(["bash", "-c", script], check=True, env=environment)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["it's $HOME.csv", "it_s_HOME_clean.csv"]
    assert onerow.check("it_s_HOME_clean.csv").rows == 8


def test_commands_for_windows(monkeypatch):
    monkeypatch.setattr(shell, "WINDOWS", True)
    command = shell.command("dedupe", [r"C:\My Data\a.csv"], {"key": ["a", "b&c"], "order_by": ['$x"']})
    assert command == r'onerow dedupe "C:\My Data\a.csv" --key "a,b&c" --order-by "$([char]36)x$([char]34)"'


@pytest.mark.parametrize("form", ["{0.username}:{0.password}@{1}", "{0.username}@{1}?password={0.password}"])
def test_no_password_is_printed(postgres, cli, tmp_path, form):
    postgres.create("t", {"id": "int", "name": "text"}, [(1, "Ann"), (1, "Ann"), (2, "Bo")])
    url, host = urlsplit(postgres.address), postgres.address.rpartition("@")[2]
    ran = cli("scan", f"postgresql://{form.format(url, host)}::t", "--json", "--html", "a.html")
    assert url.password not in ran.out + (tmp_path / "a.html").read_text(encoding="utf-8")
    assert ran.json["fix"] == f"onerow dedupe postgresql://{url.username}@{host}::t --key id --in-place"


def test_the_page_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    write_versions(tmp_path / "a.csv", MARKUP)
    onerow.scan(tmp_path / "a.csv", html=tmp_path / "a.html")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={tmp_path / 'profile'}")]
    shown = subprocess.run([chromium, *arguments, (tmp_path / "a.html").as_uri()], capture_output=True, check=True)
    page = Page(shown.stdout.decode())
    assert not [tag for tag, attributes in page.tags if tag in ("script", "img") or {"src", "href"} & set(attributes)]
    assert "1 of 9 rows" in page.text
    assert MARKUP in page.text
    assert page.tags.count(("td", {"class": "differs"})) == 2
    assert any(tag == "rect" and float(attributes["height"]) for tag, attributes in page.tags)


def test_no_samples_leaves_the_cells_out(tmp_path):
    write_versions(tmp_path / "a.csv", "id")
    onerow.scan(tmp_path / "a.csv", html=tmp_path / "a.html", no_samples=True)
    text = Page((tmp_path / "a.html").read_text(encoding="utf-8")).text
    assert "1 of 9 rows" in text
    assert "Town" not in text


def test_the_page_never_replaces_data(tmp_path):
    write_versions(tmp_path / "a.csv", "id")
    with pytest.raises(onerow.InputError, match=r"ends in \.html"):
        onerow.scan(tmp_path / "a.csv", html=tmp_path / "a.csv")
