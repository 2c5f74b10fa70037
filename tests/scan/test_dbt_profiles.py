"""Reading a dbt profile. tests/engines/dbt has projects that dbt has built."""

import pytest
import yaml

import onerow
from onerow.core.locations import table_location

SECRET = "s3cr@t/{%"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a project whose profile has the given target, and gives its folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "shop").mkdir()
    (folder / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")

    def write(output, home=folder):
        home.mkdir(exist_ok=True)
        other = {"type": "duckdb", "path": "{{ env_var('NOT_SET') }}"}
        (home / "profiles.yml").write_text(yaml.dump({"shop": {"target": "a", "outputs": {"a": output, "b": other}}}))
        return folder

    return write


@pytest.mark.parametrize(
    ("output", "address"),
    [
        (
            {"type": "postgres", "host": "h", "port": 5, "user": "u", "pass": SECRET, "dbname": "d", "role": "r"},
            "postgres://u:s3cr%40t%2F%7B%25@h:5/d?options=-c%20role%3Dr",
        ),
        (
            {
                "type": "redshift",
                "method": "iam",
                "host": "h",
                "port": 5,
                "user": "u",
                "dbname": "d",
                "cluster_id": "c",
            },
            "redshift://u@h:5/d?cluster_identifier=c&iam=true&db_user=u",
        ),
        (
            {"type": "snowflake", "account": "a_b", "user": "u", "database": "d", "private_key_path": "/k.p8"},
            "snowflake://u@a-b/d?private_key_file=%2Fk.p8",
        ),
        (
            {"type": "bigquery", "method": "service-account", "project": "p", "keyfile": "/k.json", "location": "EU"},
            "bigquery://p?location=EU&keyfile=%2Fk.json",
        ),
    ],
)
def test_a_profile_gives_an_address_that_is_never_shown(project, output, address):
    project(output)
    location = table_location("shop::sales.orders")
    assert (location.address, location.label) == (address, "shop::sales.orders")


def test_profiles_are_looked_for_where_dbt_looks(project, tmp_path, monkeypatch):
    for home in (tmp_path / ".dbt", tmp_path, tmp_path / "shop", tmp_path / "stated"):
        project({"type": "duckdb", "path": f"{home.name}.duckdb"}, home)
        if home.name == "stated":
            monkeypatch.setenv("DBT_PROFILES_DIR", str(home))
        assert table_location("shop::t").address.endswith(f"{home.name}.duckdb")
    monkeypatch.setenv("DBT_TARGET", "b")
    with pytest.raises(onerow.InputError, match="needs the environment variable NOT_SET"):
        onerow.scan("shop")
    assert table_location("shop@a::t").label == "shop@a::t"


def test_a_faulty_project_is_refused_with_no_secret(project, duck):
    def refusal(**options):
        with pytest.raises(onerow.InputError) as raised:
            onerow.scan(folder, **options)
        assert "s3cr" not in str(raised.value)
        return str(raised.value)

    duck.sql("CREATE TABLE t (id int)")
    folder = project({"type": "duckdb", "path": duck.address})
    assert "Run `dbt build`" in refusal()
    assert "has no target 'c'" in refusal(target="c")
    (folder / "target").mkdir()
    (folder / "target" / "manifest.json").write_text('{"nodes": []}')
    assert "not a manifest" in refusal()
    project({"type": "oracle", "password": SECRET})
    assert "type 'oracle'" in refusal()
    (folder / "profiles.yml").write_text(f'shop:\n  password: "{SECRET}\n')
    assert "not valid YAML" in refusal()


def test_a_secret_variable_is_in_no_error(project, postgres, monkeypatch, cli):
    monkeypatch.setenv("DBT_ENV_SECRET_USER", "hidden_user")
    user, port = "{{ env_var('DBT_ENV_SECRET_USER') }}", postgres.address.rpartition(":")[2].partition("/")[0]
    project({"type": "postgres", "host": "127.0.0.1", "port": port, "user": user, "password": SECRET, "dbname": "d"})
    ran = cli("check", "shop::t")
    assert (ran.code, "hidden_user" in ran.err, "s3cr" in ran.err) == (2, False, False)
    assert ran.err.startswith("onerow: shop: ")
