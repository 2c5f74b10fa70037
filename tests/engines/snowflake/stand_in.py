"""fakesnow's server, on the loopback port given. It runs apart from the tests, with its own SQLGlot."""

import re
import sys
from contextlib import suppress

import duckdb
import pyarrow as pa
import uvicorn
from fakesnow import arrow, copy_into, info_schema, transforms
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app, logger
from snowflake.connector.errors import ProgrammingError
from sqlglot import exp
from starlette.responses import JSONResponse

# fakesnow has no roles, session settings, foreign keys, policies, tags or transaction ids.
ANSWERED = {
    r"(GRANT OWNERSHIP|ALTER SESSION) .*": "SELECT 1",
    r"SELECT CURRENT_ROLE\(\)": "SELECT 'SYSADMIN'",
    r"SHOW EXPORTED KEYS .*": "SELECT 1 WHERE FALSE",
    r"SELECT GET_DDL.*": "SELECT '', NULL",
    r"SHOW DATABASES": """SELECT "name", "kind", IFF("name" LIKE 'SHARED%', 'PROVIDER.SHARE', '') AS "origin"
        FROM _fs_global._fs_information_schema._fs_show_databases ORDER BY 3 DESC""",
    r"SELECT CURRENT_TRANSACTION\(\)": "SELECT NULL",
}
PIPE = "\n->> "  # https://docs.snowflake.com/en/sql-reference/operators-flow
TEMPORARY = r'"?_ONEROW_[A-Z]+_[0-9A-F]{8}'
FORMATS = {"YYYY-MM-DD HH24:MI:SS.FF9": "%Y-%m-%d %H:%M:%S.%n", "HH24:MI:SS.FF9": "%H:%M:%S.%n"}
execute, timestamps = FakeSnowflakeCursor.execute, arrow.timestamp_to_sf_struct
server = sys.modules["fakesnow.server"]  # whose name a function hides
parse, stage_info = server.parse_one, server.gcs_stage_info
render, lengths = JSONResponse.render, info_schema.insert_text_lengths_sql


def refuse(cause):
    raise ProgrammingError(msg=cause, errno=3540, sqlstate="42000")


def piped(cursor, chain, *arguments, **options):
    """The last statement may ask for the row counts of the others."""
    *earlier, last = chain.split(PIPE)
    if any(statement.startswith(("BEGIN", "PUT")) for statement in earlier):
        refuse("A chain runs as a Scripting block, which takes no PUT and must end its own transactions.")
    counts = [answered(cursor, statement, *arguments, **options).rowcount for statement in earlier]
    last = re.sub(r"\(SELECT \$1 FROM \$(\d+)\)", lambda back: str(counts[-int(back[1])]), last)
    return answered(cursor, last, *arguments, **options)


def unqualified(command):
    """DuckDB puts temporary tables in no schema."""
    return re.sub(rf'"\w+"\."\w+"\.(?=%?{TEMPORARY})', "", command)


def answered(cursor, command, *arguments, **options):
    if command == "SELECT 'minutes pass'":
        for session in [*server.sessions.values()]:
            with suppress(duckdb.Error):
                session._duck_conn.execute("ROLLBACK")
    if PIPE in command:
        return piped(cursor, command, *arguments, **options)
    if (made := re.match(r'CREATE TEMPORARY TABLE (?:"(\w+)"\.)?', command)) and "SHARED" in (
        made[1] or cursor._conn.database or ""
    ):
        refuse("Creating table on shared database is not allowed.")
    command = unqualified(command)
    command = next((answer for asked, answer in ANSWERED.items() if re.fullmatch(asked, command)), command)
    try:
        return execute(cursor, command, *arguments, **options)
    except ProgrammingError:
        raise
    except Exception as error:  # which would be an HTTP 500, on which the driver retries for minutes
        raise ProgrammingError(msg=f"fakesnow: {error}", errno=9999, sqlstate="99999") from error


def timestamps_or_null(values):
    parts = timestamps(values)
    return pa.StructArray.from_arrays(parts.flatten(), fields=list(parts.type), mask=parts.field(0).is_null())


def with_master_token(response, content):
    """Which version 5 of the driver needs to log in. It also wants the URLs of an upload as a list."""
    if "token" in (content.get("data") or {}):
        content["data"] = {"masterToken": "dummy", "sessionId": 1} | content["data"]
    if url := (content.get("data") or {}).get("stageInfo", {}).get("presignedUrl"):
        content["data"] |= {"presignedUrls": [url], "overwrite": True}
    return render(response, content)


def stage_for_either_driver(*arguments):
    """Version 5 wants a region."""
    info = stage_info(*arguments)
    return info | {"region": "local", "isClientSideEncrypted": False}


def formatted(tree):
    form = FORMATS.get(tree.text("format")) if isinstance(tree, exp.ToChar) else None
    if form is None:
        return tree
    value = tree.this if "%Y" in form else exp.Add(this=exp.cast("'2000-01-01'", "date"), expression=tree.this)
    return exp.Anonymous(this="strftime", expressions=[value, exp.convert(form)])


FakeSnowflakeCursor.execute = answered
describe = FakeSnowflakeCursor._describe_only
FakeSnowflakeCursor._describe_only = lambda cursor, command: describe(cursor, unqualified(command))
server.parse_one = lambda command: parse("SELECT 1" if PIPE in command else command)
server.gcs_stage_info = stage_for_either_driver
# Six faults of fakesnow 0.12: NULL times come back as 1970, TRIM loses its characters, TO_CHAR loses its format,
# COPY does not find a temporary table, $x in text is taken for a variable, and ' in a name is not escaped.
copy_into._describe_table = lambda table, engine, *_: [row[:2] for row in engine.sql(f"DESCRIBE {table}").fetchall()]
arrow.timestamp_to_sf_struct = timestamps_or_null
transforms.trim_cast_varchar = formatted
FakeSnowflakeCursor._inline_variables = lambda cursor, command: command
info_schema.insert_text_lengths_sql = lambda *at: lengths(*at[:3], [(name.replace("'", "''"), n) for name, n in at[3]])
JSONResponse.render = with_master_token
logger.setLevel("ERROR")
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
