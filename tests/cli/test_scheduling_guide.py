"""The parts of docs/guides/scheduling.md that are not plain commands."""

import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.guides import ROOT, follow

PAGE = "guides/scheduling.md"


def block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / PAGE).read_text(encoding="utf-8"))[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="cron's commands are for a POSIX shell")
def test_the_commands_run_and_cron_prints_only_a_failure(tmp_path):
    follow(PAGE, tmp_path)
    line = block("crontab").partition("* * * ")[2].replace("/srv/shop", shlex.quote(str(tmp_path)))
    line = line.replace("/opt/onerow/bin/onerow", f"{shlex.quote(sys.executable)} -m onerow")

    def printed(command):
        return subprocess.run(["sh", "-c", command], cwd="/", capture_output=True, text=True).stdout

    assert "refunds (check): did not pass" in printed(line)
    assert printed(line.replace("--keep-going", "orders")) == ""


def test_the_airflow_task_fails_when_a_key_repeats(postgres, tmp_path, monkeypatch, cli):
    airflow = SimpleNamespace(
        AirflowFailException=AssertionError,
        PostgresHook=lambda _: SimpleNamespace(get_uri=lambda: postgres.address),
        dag=lambda **_: lambda function: function,
        task=lambda **_: lambda function: function,
    )
    for module in re.findall(r"from (airflow\S*)", block("python")):
        monkeypatch.setitem(sys.modules, module, airflow)
    (tmp_path / "orders.csv").write_text("id\n1\n")
    assert cli("load", "orders.csv", postgres.at("sales.orders"), "--mode", "distinct", "--key", "id").code == 0
    exec(block("python"), {})
    postgres.sql("INSERT INTO sales.orders VALUES (1)")
    with pytest.raises(AssertionError, match="1 duplicate by id"):
        exec(block("python"), {})
