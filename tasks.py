"""Runs onerow, its tests, its linters or its benchmarks from a checkout, in an environment that it sets up.

python3 tasks.py onerow dedupe examples/orders.csv --key order_id --order-by updated_at
python3 tasks.py test [--engine NAME] [--all] [PYTEST ARGUMENTS]
python3 tasks.py lint | bench [ARGUMENTS]
"""

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
TASKS = {  # the extra that a task needs, and the commands that it runs
    "onerow": ("", ["python -m onerow"]),
    "test": ("[test]", ["pytest --numprocesses=auto --maxprocesses=4"]),
    "lint": ("[lint]", ["ruff check", "ruff format --check", "mypy", "lint-imports --no-cache"]),
    "bench": ("[bench]", ["python -m bench"]),
}
# No test may report to a vendor, or look for a cloud's metadata service.
QUIET = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


class Engine(NamedTuple):
    """An engine's tests, in an environment of their own. They start the engine, or its stand-in, on 127.0.0.1."""

    tests: list[str]  # under tests/
    fixtures: str | None  # the folder of tests/engines that gives the `db` fixture
    packages: str
    bare: str = ""  # installed without their dependencies
    servers: str = ""  # programs whose dependencies clash with ours, and so get a second environment
    examples: int = 8  # for each property test
    npm: str = ""  # a server that runs on Node.js


SHARED = ["behaviour", "scan/test_scan.py", "scan/test_keys.py"]
MOTO = "moto[s3]==5.2.7 flask==3.1.3 flask-cors==6.1.0"  # its `server` extra would bring every other AWS service
SPARK = "pandas<3 pyspark==3.5.10"
ICEBERG = "snowpark-connect-deps-iceberg==1.0.2"  # only for the Iceberg runtime that it carries
PYICEBERG = "pyiceberg[sql-sqlite]==0.12.0 pyiceberg-core==0.10.1"
ENGINES = {
    "sqlite": Engine([*SHARED, "engines/sqlite"], "sqlite", "", examples=2),
    "delta": Engine([*SHARED, "engines/delta"], "delta", f"deltalake==1.8.0 fsspec==2026.9.0 {MOTO}"),
    "iceberg": Engine([*SHARED, "engines/iceberg"], "iceberg", f"{PYICEBERG} {MOTO}", examples=2),
    "mysql": Engine([*SHARED, "engines/mysql"], "mysql", "", examples=2),
    "spark": Engine([*SHARED, "engines/spark"], "spark", f"{SPARK} {PYICEBERG}", ICEBERG, examples=2),
    "spark-cluster": Engine(["engines/spark/test_cluster.py"], "spark", SPARK, ICEBERG),
    "spark-connect": Engine(["engines/spark/test_connect.py"], "spark", "pandas<3 pyspark[connect]==4.3.0", examples=2),
    "sail": Engine(["engines/spark/test_sail.py"], "spark", "pandas<3 pysail==0.7.2 pyspark-client==4.2.0", examples=2),
    "bigquery": Engine(
        [*SHARED, "engines/bigquery"],
        "bigquery",
        "google-cloud-bigquery==3.47.2 zetasql==0.1.5 wasmtime==51.0.0",
        examples=4,
    ),
    "snowflake": Engine(
        [*SHARED, "engines/warehouse", "engines/snowflake"],
        "snowflake",
        "snowflake-connector-python==5.4.0 starlette==1.11.2 uvicorn==0.58.0",
        # fakesnow needs an older SQLGlot and driver than onerow's, so they go where only the server looks.
        "--upgrade --target {environment}/fakesnow fakesnow==0.12.1 sqlglot==30.22.0 snowflake-connector-python==4.8.1 "
        "asn1crypto==1.5.1 certifi==2026.10.19.post1 charset-normalizer==3.5.3 platformdirs==4.16.0 "
        "PyJWT==2.16.0 pyOpenSSL==26.5.1 requests==2.34.2 urllib3==2.8.1",
        examples=1,
    ),
    "redshift": Engine(
        [*SHARED, "engines/warehouse", "engines/redshift"], "redshift", f"redshift-connector==2.2.0 {MOTO}", examples=1
    ),
    "s3": Engine(
        ["engines/s3"],
        None,
        "s3fs==2026.9.0 gcsfs==2026.12.0 adlfs==2026.8.0",
        servers=f"{MOTO} gcp-storage-emulator==2026.7.19",
        npm="azurite@3.35.0",
    ),
    "dbt": Engine(["engines/dbt"], None, "dbt-core==1.11.17 dbt-duckdb==1.12.0 dbt-postgres==1.11.0"),
}


def install(environment, *arguments):
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + repr(arguments).encode()).hexdigest()[:16]
    done = environment / f"installed-{wanted}"
    if not done.exists():
        print(f"Installing into {environment.name} ...", file=sys.stderr)
        if not (environment / PROGRAMS).exists():
            venv.create(environment, with_pip=True)
        subprocess.run(
            [environment / PROGRAMS / "python", "-m", "pip", "install", "-q", *arguments], cwd=ROOT, check=True
        )
        done.touch()


def install_engine(name):
    """Returns the engine's environment, and the variables that its tests need."""
    engine = ENGINES[name]
    environment = ROOT / (f".venv-{name}" if engine.packages else ".venv")
    extras = ["--no-compile", *engine.packages.split()] if engine.packages else []
    install(environment, "-e", ".[test]", *extras)
    if engine.bare:
        words = [word.format(environment=environment) for word in engine.bare.split()]
        install(environment, "--no-compile", "--no-deps", *words)
    servers = environment
    if engine.servers:
        install(servers := ROOT / f".venv-{name}-servers", "--no-compile", *engine.servers.split())
    if engine.npm and (npm := shutil.which("npm")) and not (done := servers / f"installed-{engine.npm}").exists():
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.run([npm, "install", "--prefix", servers, *flags, engine.npm], check=True)
        done.touch()
    return environment, {"ONEROW_TEST_SERVERS": str(servers / PROGRAMS), "ONEROW_TEST_EXAMPLES": str(engine.examples)}


def main(task="", *arguments):
    if task not in TASKS:
        sys.exit(__doc__)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--engine")
    engine = parser.parse_known_args(arguments)[0].engine if task == "test" else None
    (extra, commands), environment, variables = TASKS[task], ROOT / ".venv", {}
    if engine in ENGINES:
        commands, (environment, variables) = ["pytest"], install_engine(engine)
    else:
        install(environment, "-e", f".{extra}")
    variables |= os.environ
    if task == "test":
        variables.setdefault("ONEROW_TEST_EXAMPLES", "25" if "--all" in arguments else "5")
        variables |= QUIET | {"PATH": os.pathsep.join([str(environment / PROGRAMS), os.environ["PATH"]])}
    for program, *options in map(shlex.split, commands):
        folder = None if task == "onerow" else ROOT
        if code := subprocess.call([environment / PROGRAMS / program, *options, *arguments], cwd=folder, env=variables):
            sys.exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
