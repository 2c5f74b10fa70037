"""Upserts and snapshots, beside hand-written SQL, dlt, dbt and delta-rs."""

import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

from bench import postgres
from bench.commands import FLOOR, OURS, duckdb_sql, onerow, ours, python
from bench.generate import ad_rows, write
from bench.measure import Workload, digest, remove, run

KEY = "account_id,ad_id"
COLUMNS = [
    *("account_id", "ad_id", "row_key", "day", "campaign", "country"),
    *("impressions", "clicks", "spend", "revenue", "landing_page", "updated_at"),
]
LISTED = ", ".join(COLUMNS)
SAME_KEY = "t.account_id = b.account_id AND t.ad_id = b.ad_id"
DIFFERS = " OR ".join(f"t.{name} IS DISTINCT FROM b.{name}" for name in COLUMNS[2:])
_EARLIER, FIRST, SECOND = "2025-12-27", "2026-01-01", "2026-01-02"


def _rows(entities: str, version: str) -> str:
    return ad_rows(
        f"""SELECT entity, {version} AS version, DATE '2026-01-01' + (entity % 365)::INTEGER AS day,
                   TIMESTAMP '2026-01-01' + to_seconds(hash(entity) % 30000000) + to_days({version}) AS updated_at
            FROM ({entities}) ORDER BY hash(entity, 1)"""
    )


def _upsert_input(folder: Path, scale: float, batch: int | None = None) -> None:
    stored = int(10_000_000 * scale)
    write(_rows(f"SELECT range AS entity FROM range({stored})", "0"), folder / "first.parquet")
    # One in ten is new, and the rest replace stored rows all over the table.
    batch = min(batch or stored, stored // 20)
    write(
        _rows(f"SELECT range * {stored * 11 // 10 // batch} AS entity FROM range({batch})", "1"),
        folder / "second.parquet",
    )


def _snapshot_input(folder: Path, scale: float) -> None:
    rows = int(5_000_000 * scale)
    write(_rows(f"SELECT range AS entity FROM range({rows})", "0"), folder / "first.parquet")
    moved = f"SELECT range AS entity FROM range({rows // 1000}, {rows + rows // 1000})"
    write(_rows(moved, "(hash(entity, 2) % 100 = 0)::INTEGER"), folder / "second.parquet")


def _duckdb(statements: str) -> list[str]:
    return duckdb_sql(statements, "work/wh.duckdb")


def _dlt(batch: str, disposition: object, key: str) -> list[str]:
    return python(
        f"""import dlt, pyarrow.parquet as pq
pipeline = dlt.pipeline('ads', 'work/dlt', destination=dlt.destinations.duckdb('work/wh.duckdb'), dataset_name='loaded')
rows = (batch for batch in pq.ParquetFile({batch!r}).iter_batches(500_000))
pipeline.run(dlt.resource(rows, name='ads', write_disposition={disposition!r}, {key}))"""
    )


def _dlt_scd2(batch: str, time: str) -> list[str]:
    # dlt does not hash Arrow rows itself, so it is given a version column.
    disposition = {
        "disposition": "merge",
        "strategy": "scd2",
        "row_version_column_name": "version",
        "boundary_timestamp": time,
    }
    return python(
        f"""import dlt, duckdb
pipeline = dlt.pipeline('ads', 'work/dlt', destination=dlt.destinations.duckdb('work/wh.duckdb'), dataset_name='loaded')
rows = (batch for batch in duckdb.sql("SELECT *, md5(r::TEXT) AS version FROM '{batch}' r").to_arrow_reader(500_000))
pipeline.run(dlt.resource(rows, name='ads', write_disposition={disposition!r}))"""
    )


def _dbt(batch: str) -> list[str]:
    flags = ["--project-dir", "work", "--profiles-dir", "work", "--vars", json.dumps({"batch": batch})]
    return [str(Path(sys.executable).with_name("dbt")), "--quiet", "snapshot", *flags]


def _write_dbt_project(work: Path) -> None:
    (work / "snapshots").mkdir()
    (work / "dbt_project.yml").write_text("{name: ads, profile: ads}")
    (work / "profiles.yml").write_text("ads: {target: t, outputs: {t: {type: duckdb, path: work/wh.duckdb}}}")
    (work / "snapshots/ads.sql").write_text(
        "{% snapshot ads %}{{ config(unique_key=['account_id', 'ad_id'], strategy='check', check_cols='all', "
        "hard_deletes='invalidate') }} SELECT * FROM '{{ var('batch') }}' {% endsnapshot %}"
    )


def _restoring(first_loads: dict[str, list[str]]) -> Callable[[Path, str], None]:
    """Each command starts from the target that its own tool made of the first delivery."""

    def reset(folder: Path, name: str) -> None:
        name = OURS if name.startswith(OURS) else "DuckDB" if name == FLOOR else name
        work, pristine = folder / "work", folder / f"first-{name}"
        remove(work)
        if not pristine.exists():
            work.mkdir()
            _write_dbt_project(work)
            run(first_loads[name], folder)
            work.rename(pristine)
        shutil.copytree(pristine, work)

    return reset


def _stored(folder: Path, name: str, select: str) -> object:
    if name == "delta-rs":
        from deltalake import DeltaTable

        return digest(f"SELECT {select} FROM read_parquet({DeltaTable(folder / 'work/ads').file_uris()})")
    with duckdb.connect(folder / "work/wh.duckdb") as connection:
        return digest(f"SELECT {select} FROM {'loaded.ads' if name == 'dlt' else 'ads'}", connection)


def _history(folder: Path, name: str) -> object:
    end = {"dlt": "_dlt_valid_to", "dbt": "dbt_valid_to"}.get(name, "_valid_to")
    return _stored(folder, name, f"{_TYPED}, {end} IS NULL")


_TYPED = LISTED.replace("updated_at", "updated_at::TIMESTAMP").replace("clicks", "clicks::BIGINT")
_TABLE = "work/wh.duckdb::ads"
_UPSERT = {"mode": "upsert", "key": KEY, "order_by": "updated_at"}
_NEWEST = f"QUALIFY row_number() OVER (PARTITION BY {KEY} ORDER BY updated_at DESC) = 1"
_DLT_MERGE = f"primary_key={KEY.split(',')}, columns={{'updated_at': {{'dedup_sort': 'desc'}}}}"
_SNAPSHOT_SQL = f"""
    CREATE TEMP TABLE changes AS
        SELECT t.account_id AS old_account, t.ad_id AS old_ad, b.*
        FROM {{batch}} b FULL JOIN (SELECT * FROM ads WHERE _valid_to IS NULL) t ON {SAME_KEY} WHERE {DIFFERS};
    UPDATE ads SET _valid_to = '{SECOND}', _status = CASE WHEN c.ad_id IS NULL THEN 'inactive' ELSE 'superseded' END
        FROM changes c WHERE ads.account_id = old_account AND ads.ad_id = old_ad AND _valid_to IS NULL;
    INSERT INTO ads SELECT {LISTED}, '{SECOND}', NULL, 'current' FROM changes WHERE ad_id IS NOT NULL;"""


def _on_postgres(first_load: list[str]) -> Callable[[Path, str], None]:
    """The second delivery waits in a table, so that both sides only run SQL."""

    def reset(folder: Path, name: str) -> None:
        with postgres.connect() as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        for table in ("first", "second"):
            postgres.restore(table, folder / f"{table}.parquet")
        run(first_load, folder)
        with postgres.connect() as connection:
            for statement in ("DROP TABLE first", "VACUUM ANALYZE ads", "CHECKPOINT"):
                connection.execute(statement)

    return reset


def _smaller(make: Callable[[Path, float], None]) -> Callable[[Path, float], None]:
    return lambda folder, scale: make(folder, scale / 5)


def _replayed_input(folder: Path, scale: float) -> None:
    """Half of the second delivery is stored already."""
    stored = int(10_000_000 * scale)
    write(_rows(f"SELECT range AS entity FROM range({stored})", "0"), folder / "first.parquet")
    write(_rows(f"SELECT range * 40 AS entity FROM range({stored // 20})", "0"), folder / "second.parquet")


def _week_input(folder: Path, scale: float) -> None:
    stored = int(10_000_000 * scale)
    write(f"{_rows(f'SELECT range AS entity FROM range({stored})', '0')} ORDER BY day", folder / "first.parquet")
    write(_rows(f"SELECT range AS entity FROM range({stored}) WHERE range % 365 > 357", "1"), folder / "second.parquet")


def _long_history_input(folder: Path, scale: float) -> None:
    """Ten earlier snapshots, in each of which a third of the rows changed, and then the usual two."""
    _snapshot_input(folder, scale / 5)
    days = [
        f"""SELECT * REPLACE (clicks + (({day} + hash(ad_id) % 3) // 3)::INTEGER AS clicks),
                   DATE '{FIRST}' - {day} AS taken FROM '{folder / "first.parquet"}'"""
        for day in range(11)
    ]
    write(" UNION ALL ".join(days), folder / "all.parquet")


def _on_duckdb(name: str, title: str, make: Callable[[Path, float], None], sql: str, **options: str) -> Workload:
    """A load beside SQL alone. Its floor inserts the batch."""
    commands = {**ours("load", "second.parquet", _TABLE), "DuckDB": _duckdb(f"BEGIN; {sql}; COMMIT"), FLOOR: _INSERT}
    first = {OURS: onerow("load", "first.parquet", _TABLE, **options), "DuckDB": _CREATE}
    return Workload(name, title, make, commands, lambda folder, name: _stored(folder, name, _TYPED), _restoring(first))


_CREATE = _duckdb("CREATE TABLE ads AS FROM 'first.parquet'")
_APPEND = "INSERT INTO ads FROM 'second.parquet'"
_INSERT = _duckdb(_APPEND)
_UPSERT_SQL = f"""CREATE TEMP TABLE b AS FROM 'second.parquet' {_NEWEST};
    DELETE FROM ads t USING b WHERE {SAME_KEY} AND t.updated_at <= b.updated_at;
    INSERT INTO ads SELECT * FROM b ANTI JOIN ads t ON {SAME_KEY}"""
_SNAPSHOT = {
    **ours("snapshot", "second.parquet", _TABLE, as_of=SECOND),
    "DuckDB": _duckdb("BEGIN;" + _SNAPSHOT_SQL.format(batch="'second.parquet'") + "COMMIT"),
}
_READ_BOTH = _duckdb(
    "SELECT max(hash(b)) FROM 'second.parquet' b UNION ALL SELECT max(hash(t)) FROM ads t WHERE _valid_to IS NULL"
)
_COMPACTED = onerow("snapshot", "all.parquet", _TABLE, key=KEY, snapshot_col="taken")
_FIRST, _SECOND, _ADS = (f"{postgres.URL}::{table}" for table in ("first", "second", "ads"))

WORKLOADS = [
    Workload(
        "upsert",
        "Upsert 500k scattered rows into 10M",
        _upsert_input,
        {
            **ours("load", "second.parquet", _TABLE),
            "DuckDB": _duckdb(f"BEGIN; {_UPSERT_SQL}; COMMIT"),
            "delta-rs": python(
                f"""import pyarrow.parquet as pq; from deltalake import DeltaTable
merge = DeltaTable('work/ads').merge(pq.read_table('second.parquet'), {SAME_KEY!r}, 'b', 't')
merge.when_matched_update_all('t.updated_at <= b.updated_at').when_not_matched_insert_all().execute()"""
            ),
            "dlt": _dlt("second.parquet", "merge", _DLT_MERGE),
            FLOOR: _duckdb(f"DELETE FROM ads WHERE hash({KEY}) % 22 = 0; {_APPEND}"),
        },
        lambda folder, name: _stored(folder, name, _TYPED),
        _restoring(
            {
                OURS: onerow("load", "first.parquet", _TABLE, **_UPSERT),
                "DuckDB": _CREATE,
                "delta-rs": python(
                    "import deltalake, pyarrow.parquet as pq; "
                    "deltalake.write_deltalake('work/ads', pq.read_table('first.parquet'))"
                ),
                "dlt": _dlt("first.parquet", "merge", _DLT_MERGE),
            }
        ),
    ),
    Workload(
        "upsert-backup",
        "Upsert 500k scattered rows into 10M, with and without the backup for undo",
        _upsert_input,
        {
            OURS: onerow("load", "second.parquet", _TABLE),
            f"{OURS} --no-backup": onerow("load", "second.parquet", _TABLE, no_backup=True),
        },
        lambda folder, name: _stored(folder, name, _TYPED),
        _restoring({OURS: onerow("load", "first.parquet", _TABLE, **_UPSERT)}),
    ),
    _on_duckdb("upsert-few", "Upsert 1,000 rows into 10M", partial(_upsert_input, batch=1000), _UPSERT_SQL, **_UPSERT),
    _on_duckdb("append", "Append 500k rows to 10M", _upsert_input, _APPEND, mode="append"),
    _on_duckdb(
        "distinct",
        "Add the unseen half of 500k rows to 10M, no key",
        _replayed_input,
        f"""INSERT INTO ads SELECT DISTINCT * FROM 'second.parquet' b
            ANTI JOIN ads t ON {SAME_KEY} AND NOT ({DIFFERS})""",
        mode="distinct",
    ),
    _on_duckdb(
        "replace-window",
        "Replace 7 of 365 days in 10M rows",
        _week_input,
        f"DELETE FROM ads WHERE day IN (SELECT day FROM 'second.parquet'); {_APPEND}",
        mode="replace-window",
        window="day",
    ),
    Workload(
        "snapshot",
        "5M-row snapshot, 1% changed",
        _snapshot_input,
        {**_SNAPSHOT, "dbt": _dbt("second.parquet"), "dlt": _dlt_scd2("second.parquet", SECOND), FLOOR: _READ_BOTH},
        _history,
        _restoring(
            {
                OURS: onerow("snapshot", "first.parquet", _TABLE, key=KEY, as_of=FIRST),
                "DuckDB": _duckdb(
                    f"""CREATE TABLE ads AS SELECT *, TIMESTAMP '{FIRST}' AS _valid_from, NULL::TIMESTAMP AS _valid_to,
                                                   'current' AS _status FROM 'first.parquet'"""
                ),
                "dbt": _dbt("first.parquet"),
                "dlt": _dlt_scd2("first.parquet", FIRST),
            }
        ),
    ),
    Workload(
        "snapshot-long",
        "1M-row snapshot, 1% changed, into a history of 4.3M versions",
        _long_history_input,
        {**_SNAPSHOT, FLOOR: _READ_BOTH},
        _history,
        _restoring({OURS: _COMPACTED, "DuckDB": _COMPACTED}),
    ),
    Workload(
        "read",
        "`read --as-of`, 1M rows from a history of 4.3M versions",
        _long_history_input,
        {
            **ours("read", _TABLE, as_of=_EARLIER, output="work/out.parquet"),
            "DuckDB": _duckdb(
                f"""COPY (SELECT {LISTED} FROM ads WHERE _valid_from <= '{_EARLIER}'
                          AND (_valid_to IS NULL OR _valid_to > '{_EARLIER}')) TO 'work/out.parquet'"""
            ),
            FLOOR: _duckdb(f"COPY (SELECT {LISTED} FROM ads WHERE _valid_to IS NULL) TO 'work/out.parquet'"),
        },
        lambda folder, name: digest(f"FROM '{folder}/work/out.parquet'"),
        _restoring({OURS: _COMPACTED, "DuckDB": _COMPACTED}),
    ),
    Workload(
        "upsert-postgres",
        "PostgreSQL: upsert 100k scattered rows into 2M",
        _smaller(_upsert_input),
        {
            **ours("load", _SECOND, _ADS),
            "SQL": postgres.statements(
                f"""CREATE TEMP TABLE b AS SELECT DISTINCT ON ({KEY}) * FROM second ORDER BY {KEY}, updated_at DESC;
                    ANALYZE b;
                    UPDATE ads t SET {", ".join(f"{name} = b.{name}" for name in COLUMNS[2:])}
                        FROM b WHERE {SAME_KEY} AND t.updated_at <= b.updated_at;
                    INSERT INTO ads SELECT * FROM b WHERE NOT EXISTS (SELECT FROM ads t WHERE {SAME_KEY})"""
            ),
            FLOOR: postgres.statements("UPDATE ads SET clicks = 0 WHERE hashtext(row_key) % 20 = 0"),
        },
        lambda folder, name: postgres.digest("SELECT * FROM ads"),
        _on_postgres(onerow("load", _FIRST, _ADS, **_UPSERT)),
    ),
    Workload(
        "snapshot-postgres",
        "PostgreSQL: 1M-row snapshot, 1% changed",
        _smaller(_snapshot_input),
        {
            **ours("snapshot", _SECOND, _ADS, as_of=SECOND),
            "SQL": postgres.statements(_SNAPSHOT_SQL.format(batch="second")),
            FLOOR: postgres.statements("SELECT max(updated_at) FROM second UNION ALL SELECT max(updated_at) FROM ads"),
        },
        lambda folder, name: postgres.digest("SELECT * FROM ads"),
        _on_postgres(onerow("snapshot", _FIRST, _ADS, key=KEY, as_of=FIRST)),
    ),
]
