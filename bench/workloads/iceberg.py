"""Upserts and in-place deduplication of an Iceberg table, beside PyIceberg's own upsert and overwrite."""

import shutil
from pathlib import Path

from bench.commands import Commands, ours, python
from bench.generate import ad_rows, scattered, write
from bench.measure import Workload, digest, remove, run

# The commands run in the workload's folder, and PyIceberg looks for its configuration there too.
_CONFIGURATION = "catalog:\n  bench:\n    uri: sqlite:///{0}/lake/catalog.db\n    warehouse: file://{0}/lake\n"
_OPEN = "import pyarrow.parquet as pq; from pyiceberg.catalog import load_catalog; catalog = load_catalog('bench')\n"
_TABLE = "iceberg://bench::shop.ads"
_CREATE = f"""{_OPEN}catalog.create_namespace('shop')
rows = pq.read_table('first.parquet')
table = catalog.create_table('shop.ads', rows.schema)
for batch in rows.to_batches(max(len(rows) // 20, 1)):
    table.append(rows.from_batches([batch]))"""
# It has no order column, so here every row of the batch is the newer one.
_UPSERT = f"{_OPEN}catalog.load_table('shop.ads').upsert(pq.read_table('second.parquet'), ['ad_id'])"
_OVERWRITE = f"""{_OPEN}import duckdb
table = catalog.load_table('shop.ads')
rows = table.scan().to_arrow()
latest = 'FROM rows QUALIFY row_number() OVER (PARTITION BY ad_id ORDER BY updated_at DESC) = 1'
table.overwrite(duckdb.sql(latest).to_arrow_table())"""
_EXPORT = f"{_OPEN}pq.write_table(catalog.load_table('shop.ads').scan().to_arrow(), 'stored.parquet')"


def _rows(entities: int, version: int, chosen: str) -> str:
    return ad_rows(
        f"""SELECT range AS entity, {version} AS version, DATE '2026-01-01' + (range % 100)::INTEGER AS day,
                   TIMESTAMP '2026-01-01' + to_days({version}) AS updated_at FROM range({entities}) WHERE {chosen}"""
    )


def _upsert_input(folder: Path, scale: float) -> None:
    stored = int(2_000_000 * scale)
    write(_rows(stored, 0, "TRUE"), folder / "first.parquet")
    write(_rows(stored + stored // 10, 1, "hash(range, 2) % 110 = 0"), folder / "second.parquet")


def _in_place_input(folder: Path, scale: float) -> None:
    write(scattered(int(5_000_000 * scale), int(4_500_000 * scale)), folder / "first.parquet")


def _reset(folder: Path, name: str) -> None:
    """Both start from the same files. Iceberg's paths are absolute, so the copy goes back to where it was made."""
    remove(folder / "lake")
    if (folder / "pristine").exists():
        shutil.copytree(folder / "pristine", folder / "lake")
        return
    (folder / "lake").mkdir()
    (folder / ".pyiceberg.yaml").write_text(_CONFIGURATION.format(folder.resolve()))
    run(python(_CREATE), folder)
    shutil.copytree(folder / "lake", folder / "pristine")


def _stored(folder: Path, name: str) -> object:
    run(python(_EXPORT), folder)
    return digest(f"SELECT * FROM '{folder / 'stored.parquet'}'")


def _beside(peer: str, verb: str, *places: str, **options: object) -> Commands:
    return ours(verb, *places, _TABLE, key="ad_id", order_by="updated_at", **options) | {"PyIceberg": python(peer)}


WORKLOADS = [
    Workload(
        "iceberg-upsert",
        "Iceberg: upsert 20k rows into 2M",
        _upsert_input,
        _beside(_UPSERT, "load", "second.parquet", mode="upsert"),
        _stored,
        _reset,
    ),
    Workload(
        "iceberg-in-place",
        "Iceberg: remove 500k old versions from 5M rows, in place",
        _in_place_input,
        _beside(_OVERWRITE, "dedupe", in_place=True),
        _stored,
        _reset,
    ),
]
