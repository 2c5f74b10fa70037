"""Spark and the PyIceberg backend take turns on one table.

They can share no catalog here, so each hands the other the table's newest metadata file.
"""

import shutil
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import onerow
from tests.support.compare import bag


class Both:
    def __init__(self, spark, folder):
        self.spark, self.namespace = spark, folder.name.lower()
        self.folder = Path(spark.conf.get("spark.sql.catalog.lake.warehouse")) / self.namespace
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=str(self.folder.parent))
        self.catalog.create_namespace(self.namespace)
        self.name = f"lake.{self.namespace}.t"

    def sql(self, *statements):
        for statement in statements:
            found = self.spark.sql(statement.replace("$t", self.name)).collect()
        return [row.asDict(recursive=True) for row in found]

    @contextmanager
    def turn(self):
        """Gives the table's name and the options that reach it through PyIceberg."""
        for hint in self.folder.glob("*/metadata/version-hint.text"):
            newest = str(hint.with_name(f"v{hint.read_text()}.metadata.json"))
            self.catalog.register_table((self.namespace, hint.parents[1].name), newest)
        yield f"{self.namespace}.t", {"connection": self.catalog}
        for identifier in self.catalog.list_tables(self.namespace):
            newest = Path(self.catalog.load_table(identifier).metadata_location.removeprefix("file:"))
            self.catalog.drop_table(identifier)
            if not newest.name.startswith("v"):
                version = len([*newest.parent.glob("v*.metadata.json")]) + 1
                shutil.copy(newest, newest.with_name(f"v{version}.metadata.json"))
                newest.with_name(".version-hint.text.crc").unlink(missing_ok=True)
                newest.with_name("version-hint.text").write_text(str(version))
        self.sql("REFRESH TABLE $t")

    def require_same_rows(self, count):
        with self.turn() as (table, options):
            ours = onerow.read(table, **options).data.to_pylist(maps_as_pydicts="strict")
        assert (len(ours), by_id(ours)) == (count, by_id(self.sql("SELECT * FROM $t")))
        return by_id(ours)


def by_id(rows):
    return sorted(rows, key=lambda row: (row["id"], row.get("n")))


@pytest.fixture
def both(spark, tmp_path):
    return Both(spark, tmp_path)


@pytest.mark.parametrize("version", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_each_reads_what_the_other_changed(both, version):
    deletes = "merge-on-read" if version > 1 else "copy-on-write"
    both.sql(
        f"""CREATE TABLE $t (id int NOT NULL, n int, at timestamp_ntz, `old name` string, gone string,
                             items array<struct<a: int, b: string>>, tags map<string, struct<x: float>>)
            PARTITIONED BY (days(at))
            TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = '{deletes}')""",
        """INSERT INTO $t SELECT id % 6, id, TIMESTAMP_NTZ '1969-12-31 23:00:00' + make_dt_interval(0, id % 2),
             'é' || id, 'x', CASE WHEN id % 3 > 0 THEN array(named_struct('a', id, 'b', 'b'), NULL) END,
             CASE WHEN id % 4 > 0 THEN map('k', named_struct('x', 1.5)) END FROM range(12)""",
        "DELETE FROM $t WHERE n = 11",
        "ALTER TABLE $t RENAME COLUMN `old name` TO `new name`",
        "ALTER TABLE $t RENAME COLUMN items.element.a TO c",
        "ALTER TABLE $t ADD COLUMN items.element.a string",
        "ALTER TABLE $t ALTER COLUMN tags.value.x TYPE double",
        "ALTER TABLE $t ALTER COLUMN id TYPE bigint",
        "ALTER TABLE $t DROP COLUMN gone",
        "ALTER TABLE $t ADD COLUMN gone string",
        "ALTER TABLE $t ADD PARTITION FIELD bucket(4, id)",
    )
    before = both.require_same_rows(11)
    with both.turn() as (table, options):
        assert onerow.dedupe(table, key="id", order_by="n", in_place=True, **options).removed == 5
    assert both.require_same_rows(6) == [row for row in before if row["n"] >= 5]
    for condition in (
        "id = 3",
        "at < TIMESTAMP_NTZ '1970-01-01 00:00:00' AND `new name` = 'é6'",
    ):  # which Spark prunes by
        assert len(both.sql(f"SELECT n FROM $t WHERE {condition}")) == 1

    both.sql(
        f"CALL lake.system.rewrite_data_files(table => '{both.namespace}.t', options => map('rewrite-all', 'true'))",
        f"CALL lake.system.expire_snapshots('{both.namespace}.t', TIMESTAMP '2999-01-01 00:00:00')",
    )
    java = both.spark._jvm.org.apache.iceberg.spark  # the procedure would spare all files of the last day
    action = java.actions.SparkActions.get().deleteOrphanFiles(
        java.Spark3Util.loadIcebergTable(both.spark._jsparkSession, both.name)
    )
    assert action.olderThan(2**62).execute().orphanFileLocations().iterator().hasNext()
    with both.turn() as (table, options):
        onerow.undo(table, **options)
    assert both.require_same_rows(11) == before


def test_spark_reads_a_new_table_and_leaves_its_loads_to_pyiceberg(both, db):
    rows = [{"id": n, "day": date(2026, 1, n), "at": datetime(2026, 1, n), "a b": [{"c.d": "é"}]} for n in (1, 2)]
    with both.turn() as (table, options):
        onerow.load(pa.Table.from_pylist(rows), table, mode="upsert", key="id", partition_by="day", **options)
    assert both.require_same_rows(2) == rows
    with pytest.raises(onerow.InputError, match="iceberg://"):
        onerow.load(pa.Table.from_pylist(rows), both.name, mode="append", connection=both.spark)


def test_a_table_that_spark_loaded_is_read_and_not_written(both):
    rows = pa.table({"id": [1, 2]})
    both.sql(f"CREATE NAMESPACE lake.{both.namespace}")
    onerow.snapshot(rows, both.name, key="id", as_of="2026-01-01", connection=both.spark)
    with both.turn() as (table, options):
        assert bag(onerow.read(table, last_known=True, **options).data.select(["id"]).to_pylist()) == rows.to_pylist()
        with pytest.raises(onerow.InputError, match="through Spark"):
            onerow.snapshot(rows, table, key="id", as_of="2026-01-02", **options)


def test_format_version_3_is_read_with_its_deletion_vectors(both):
    both.sql(
        "CREATE TABLE $t (id int) TBLPROPERTIES ('format-version' = '3', 'write.delete.mode' = 'merge-on-read')",
        "INSERT INTO $t SELECT id FROM range(9)",
        "DELETE FROM $t WHERE id = 2",
        "DELETE FROM $t WHERE id = 7",
    )
    both.require_same_rows(7)
    with both.turn() as (table, options), pytest.raises(onerow.InputError, match="format version 3"):
        onerow.dedupe(table, in_place=True, **options)
