import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import onerow
from onerow.cli import parser


def test_the_overview_lists_each_command_once_and_scan_first(cli):
    listed = [line.split()[0] for line in cli("--help").out.splitlines() if line.startswith("  ")]
    assert (listed[0], sorted(listed)) == ("scan", list(onerow.COMMANDS))


@pytest.mark.parametrize("verb", onerow.COMMANDS)
def test_help_has_examples_that_parse(cli, verb):
    examples = cli("help", verb).out.rpartition("example:")[2].strip().splitlines()
    assert examples
    for example in examples:
        program, name, *arguments = shlex.split(example)
        assert (program, name) == ("onerow", verb)
        parser.parse(verb, arguments)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sn", ["snapshot"]),
        ("dedupe a.csv --ord", ["--order-by"]),
        ("load --mode rep", ["replace", "replace-window"]),
        ("check ro", ["rows.csv"]),
        ("dedupe a.csv -o ro", ["rows.csv"]),
    ],
)
def test_bash_completes(cli, typed, offered):
    Path("rows.csv").touch()
    Path("script").write_text(cli("--completion", "bash").out)
    press_tab = f'COMP_WORDS=(onerow {typed}); COMP_CWORD={len(typed.split())}; _shtab_onerow; echo "${{COMPREPLY[@]}}"'
    ran = subprocess.run(["bash", "-c", f"source ./script; {press_tab}"], capture_output=True, text=True)
    assert ran.stdout.split() == offered


@pytest.mark.parametrize(("shell", "check"), [("zsh", "-n"), ("fish", "--no-execute")])
def test_other_shells_read_their_scripts(cli, shell, check):
    script = cli("--completion", shell).out
    assert "replace-window" in script
    if shutil.which(shell):
        subprocess.run([shell, check], input=script, text=True, check=True)


def test_a_small_dedupe_loads_nothing_for_jobs_or_completion(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    program = "import sys; from onerow.cli.main import main; main(['dedupe', 'a.csv']); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"tomllib", "shtab", "onerow.jobs.job", "onerow.core.config", "onerow.core.notebook"} & set(
        ran.stdout.split()
    )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"in_place": "no"}, "--in-place cannot be 'no'. Give true or false."),
        ({"key": {"a", "b"}}, "Give text or a list of names."),
        ({"key": [["a"]]}, "Give text or a list of names."),
        ({"skip_lines": True}, "Give a whole number."),
        ({"types": {"a": int}}, "Give text or a mapping of names to text."),
        ({"output": ["postgresql://me:pw@127.0.0.1/db::t"]}, "--output cannot be this list. Give text or a path."),
    ],
)
def test_a_value_of_the_wrong_type_is_refused(option, message):
    with pytest.raises(onerow.InputError, match=message):
        onerow.dedupe(pd.DataFrame({"a": [1]}), **option)


def test_names_come_in_any_ordered_collection():
    frame = pd.DataFrame({"a": [1, 1], "b": [2, 2], "c": [3, 4]})
    assert onerow.check(frame, key=frame.columns[:2]).key == onerow.check(frame, key=("a", "b")).key == ["a", "b"]


def test_printing_a_result_gives_the_commands_report(cli, tmp_path):
    (path := tmp_path / "a.csv").write_text("id\n1\n1\n")
    assert f"{onerow.check(path, key='id')}\n" == cli("check", path, "--key", "id").err
    assert cli("--version").out == f"onerow {onerow.__version__}\n"


def test_steps_and_statements_are_logged(caplog, duck):
    duck.sql("CREATE TABLE t AS FROM (VALUES (1), (1)) AS v(id)")
    onerow.check(duck.at("t"), key="id")
    assert not caplog.records
    with caplog.at_level("DEBUG", "onerow"):
        onerow.check(duck.at("t"), key="id")
    assert {record.levelname for record in caplog.records} == {"DEBUG", "INFO"}
    assert "GROUP BY" in caplog.text and "took 0." in caplog.text


def test_verbose_logs_to_standard_error_with_text_as_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("id\x1b[2J\n1\n1\n")
    run = subprocess.run([sys.executable, "-m", "onerow", "dedupe", path, "-v"], capture_output=True, text=True)
    assert run.stdout == path.read_text()[:-2]
    assert "SELECT" in run.stderr and "Ended after" in run.stderr and "\x1b" not in run.stderr


def test_a_notebook_shows_the_report_with_text_as_text():
    page = onerow.check(pd.DataFrame({"<b>": ["<script>x"] * 2}), key="<b>")._repr_html_()
    assert "&lt;script&gt;x" in page and "&lt;b&gt;" in page and "<script" not in page
    assert ">duplicates</th>" in page


@pytest.mark.parametrize("before", [(), ("check", "a.csv", "--key"), ("check", "a.csv", "--skip-lines")])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(cli, tmp_path, before):
    (tmp_path / "a.csv").write_text("id\n1\n")
    ran = cli(*before, "postgresql://me:hunter2@127.0.0.1/db::t", "--json")
    assert "postgresql://me@127.0.0.1" in ran.err
    assert "hunter2" not in ran.out + ran.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("check", "a.csv", "-o", "b.csv"), "check has no option -o."),
        (("check", "a.csv", "--skip-lines", "9"), "nothing is left under --skip-lines 9"),
    ],
)
def test_a_slip_is_named(cli, tmp_path, arguments, said):
    (tmp_path / "a.csv").write_text("id\n1\n")
    assert said in cli(*arguments).err


def test_a_view_is_not_said_to_remove_rows(cli, duck):
    assert "The view hides 1 " in cli("dedupe", duck.create("t", {"id": "int"}, [(1,), (1,)]), "--view", "v").err


def test_keys_says_when_its_size_hid_the_key(cli):
    ran = cli("keys", Path(__file__).parents[2] / "examples" / "ads.csv", "--max-size", "1", "--json")
    assert (ran.json["keys"], ran.json["complete"]) == ([], False)
    assert "Raise --max-size" in ran.json["not_searched"]
