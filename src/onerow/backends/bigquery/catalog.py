"""What BigQuery's metadata says of its tables. Reading it is free."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from google.api_core import exceptions
from google.cloud import bigquery
from sqlglot import exp

from onerow.backends.apply import RowWriter, SqlDatabase
from onerow.backends.base import Stored
from onerow.backends.bigquery import types
from onerow.backends.bigquery.dialect import BigQuery
from onerow.backends.bigquery.jobs import BEGIN, BRIEFLY, Jobs, applied
from onerow.backends.capabilities import Capabilities
from onerow.backends.state import State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError
from onerow.sqlgen.changes import ChangeSet, Delete, Insert, RowChange
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, sql, table

if TYPE_CHECKING:
    from onerow.backends.bigquery.client import BigQueryEngine

_LEGACY_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_CLOCKS = (exp.CurrentDate, exp.CurrentDatetime, exp.CurrentTimestamp)  # by which --where may pick other rows now
_BLOCK_BYTES = 10**9  # about the least that a sample reads


def column_of(field: bigquery.SchemaField) -> Column:
    native = _LEGACY_NAMES.get(field.field_type, field.field_type)
    if field.fields:
        native = types.struct_of([*map(column_of, field.fields)])
    elif field.range_element_type:
        native = f"RANGE<{field.range_element_type.element_type}>"
    elif field.precision:
        native += f"({field.precision},{field.scale or 0})"
    return types.column_of(field.name, native + "[]" * (field.mode == "REPEATED"))


class Catalog:
    def __init__(self, jobs: Jobs, dialect: BigQuery, warn: Callable[[str], None]) -> None:
        self._jobs, self._client, self._dialect, self._warn = jobs, jobs.client, dialect, warn
        self._first_seen: dict[tuple[str, ...], bigquery.Table] = {}
        self.temporaries: dict[str, dict[str, Column | None] | None] = {}  # their `known_columns`, by name
        self.has_masks = False  # whether any table that was looked up may show masked values

    def metadata(self, name: exp.Table) -> bigquery.Table | None:
        self._jobs.wait_for([name.name])
        reference = bigquery.DatasetReference(name.catalog, name.db).table(name.name)
        with self._jobs.translated(), suppress(exceptions.NotFound):
            return self._client.get_table(reference, retry=BRIEFLY)
        return None

    def look_up(self, name: exp.Table) -> bigquery.Table | None:
        """Its metadata, which is remembered so that `require_as_read` can notice other writers."""
        if (stored := self.metadata(name)) is None:
            return None
        self._first_seen.setdefault(path_of(name), stored)
        self.has_masks |= has_column_policies(stored.schema)
        if stored.require_partition_filter:
            by = self._dialect.partition_filters[path_of(name)] = partition_column(stored) or _INGESTION_TIME
            self._warn(f"{_label(name)} requires a filter on {by.name}; onerow's own allows every partition.")
        return stored

    def of(self, name: exp.Table) -> bigquery.Table:
        stored = self._first_seen.get(path_of(name)) or self.look_up(name)
        if stored is None:
            raise EngineError(f"{_label(name)}: the table was dropped during this run. Run again.")
        return stored

    def known_columns(self, query: Expr) -> dict[str, Column | None] | None:
        """Where a query only passes columns on, they are known without a dry run. None is for what is not."""
        if isinstance(query, exp.Subquery):
            return self.known_columns(query.this)
        if isinstance(query, exp.Table) and not query.db:
            return self.temporaries.get(query.name)
        if isinstance(query, exp.Table):
            stored = self.look_up(query)  # a view's metadata keeps the columns that it was created with
            return {f.name: column_of(f) for f in stored.schema} if stored and stored.table_type == "TABLE" else None
        if not isinstance(query, exp.Select) or query.args.get("joins") or not query.args.get("from_"):
            return None
        inner = self.known_columns(query.args["from_"].this)
        if query.expressions == [exp.Star()]:
            return inner
        if any(value.is_star for value in query.expressions):
            return None
        return {value.alias_or_name: _passed_on(value, inner or {}) for value in query.expressions}

    def sample_percent(self, name: exp.Table) -> float | None:
        """The share of a table that makes one block, if it has several. A view cannot be sampled."""
        stored = self._first_seen.get(path_of(name))
        if stored is None or stored.table_type != "TABLE" or (stored.num_bytes or 0) < 2 * _BLOCK_BYTES:
            return None
        return max(round(100 * _BLOCK_BYTES / int(stored.num_bytes), 3), 0.001)

    def dataset(self, project: str, name: str) -> bigquery.Dataset | None:
        with self._jobs.translated(), suppress(exceptions.NotFound):
            return self._client.get_dataset(bigquery.DatasetReference(project, name))
        return None

    def names(self, project: str, dataset: str) -> list[str]:
        """Empty if they may not be listed."""
        with self._jobs.translated(), suppress(exceptions.NotFound, exceptions.Forbidden):
            return [item.table_id for item in self._client.list_tables(bigquery.DatasetReference(project, dataset))]
        return []

    def row_policies(self, name: exp.Table) -> list[object] | None:
        """None if they may not be listed, as by a Data Editor."""
        request = BRIEFLY(self._client._connection.api_request)  # the client has no method for this listing
        with self._jobs.translated(), suppress(exceptions.Forbidden):
            return list(request("GET", f"{self.of(name).path}/rowAccessPolicies").get("rowAccessPolicies", ()))
        return None

    def require_as_read(self, name: exp.Table, conflicts: Expr | None = None) -> None:
        """Nothing locks a table, so rows that were classified before the transaction may be out of date."""
        before = self._first_seen.get(path_of(name))
        if before is None or name.name.startswith(HELPER_PREFIX):
            return
        self._jobs.wait_for([BEGIN])  # from then on, BigQuery itself notices a conflict
        now = self.look_up(name)
        if now is None or (now.modified != before.modified and not (conflicts and now.schema == before.schema)):
            raise EngineError(f"{_label(name)}: another writer changed it meanwhile. No row was written; run again.")
        if conflicts and (now.modified != before.modified or now.streaming_buffer or conflicts.find(*_CLOCKS)):
            self._jobs.require(self._dialect.render(sql("NOT EXISTS ($conflicts)", conflicts=conflicts)))
        if self._jobs.saw_masked_values and has_column_policies(now.schema):
            raise InputError(
                f"{_label(name)}: this account sees masked values, which would be compared and written as real ones. "
                "Sign in as a Fine-Grained Reader of its columns."
            )

    def forget(self, name: exp.Table) -> None:
        """After a change of our own."""
        self._first_seen.pop(path_of(name), None)


_INGESTION_TIME = types.column_of("_PARTITIONTIME", "TIMESTAMP")


def _passed_on(value: Expr, columns: dict[str, Column | None]) -> Column | None:
    """A query's result loses the length or the scale of a type."""
    origin = columns.get(value.unalias().name) if isinstance(value.unalias(), exp.Column) else None
    return types.column_of(value.alias_or_name, origin.native) if origin and "(" not in origin.native else None


def partition_column(stored: bigquery.Table) -> Column | None:
    partitioning = stored.time_partitioning or stored.range_partitioning
    name = (partitioning and partitioning.field) or ""
    return next((column_of(field) for field in stored.schema if field.name.lower() == name.lower()), None)


def has_column_policies(fields: Iterable[bigquery.SchemaField]) -> bool:
    return any(
        (field.policy_tags and field.policy_tags.names)
        or field.to_api_repr().get("dataPolicies")
        or has_column_policies(field.fields)
        for field in fields
    )


class _Writer(RowWriter):
    def execute(self, change: RowChange) -> None:
        """The statement waits for the COMMIT, so it is the script that checks how many rows it changed."""
        engine = cast("BigQueryEngine", self.engine)
        if not isinstance(change, Insert):
            engine.catalog.require_as_read(change.table, change.conflicts if isinstance(change, Delete) else None)
            engine.catalog.forget(change.table)
        super().execute(change)
        if change.expected is not None and not (isinstance(change, Insert) and isinstance(change.rows, exp.Values)):
            # https://cloud.google.com/bigquery/docs/reference/system-variables
            engine.jobs.require(f"@@row_count = {change.expected:d}")


class BigQueryDatabase(SqlDatabase):
    row_writer = _Writer
    capabilities = Capabilities(
        views=True,
        multi_table_transactions=True,
        locks=False,  # BigQuery cancels one of two transactions that collide
        foreign_keys=False,  # never enforced, and not listed on the table that they refer to
        unique_indexes=False,
        triggers=False,
        inheritance=False,
        table_grants=False,  # a new table has its dataset's readers; see `require_private_copies`
        owner_rights_views=False,  # unless an administrator authorizes the view
    )
    engine: "BigQueryEngine"

    def __init__(self, engine: "BigQueryEngine") -> None:
        self.engine, self._catalog = engine, engine.catalog

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        super().apply(target, changes, state)
        self.engine.jobs.wait_for([change.table.name for change in changes.before + changes.after])
        for change in changes.rows:
            self._catalog.forget(change.table)

    def find(self, path: Sequence[str]) -> Stored:
        jobs = self.engine.jobs
        if len(path) < 2:
            raise InputError(f"{jobs.label}::{path[0]}: name the dataset too, as in {jobs.label}::sales.{path[0]}.")
        project, dataset, wanted = [jobs.client.project, *path][-3:]
        self.engine.dialect.require_short_names([dataset, wanted])
        name = table(project, dataset, wanted)
        stored = self._catalog.look_up(name)
        if stored is None and not wanted.startswith(HELPER_PREFIX):
            alike = [other for other in self.table_names(name) if other.lower() == wanted.lower()]
            if len(alike) == 1:
                stored = self._catalog.look_up(name := table(project, dataset, alike[0]))
        if jobs.location is None and (home := stored or self._catalog.dataset(project, dataset)):
            jobs.location = home.location
        return Stored(name, None if stored is None else "table" if stored.table_type == "TABLE" else "view")

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        jobs = self.engine.jobs
        with jobs.translated():
            return [table(item.project, item.dataset_id) for item in jobs.client.list_datasets(catalog, retry=BRIEFLY)]

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        constraints = self._catalog.of(table).table_constraints
        return [list(constraints.primary_key.columns)] if constraints and constraints.primary_key else []

    def table_names(self, beside: exp.Table) -> list[str]:
        return self._catalog.names(beside.catalog, beside.db)

    def view_query(self, view: exp.Table) -> str | None:
        stored = self._catalog.of(view)
        text: str | None = stored.view_query or stored.mview_query
        return text

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set()

    def hides_rows(self, table: exp.Table) -> bool:
        """BigQuery itself refuses DML from an account that a row access policy limits."""
        return False

    def is_empty(self, table: exp.Table) -> bool:
        """The metadata is free to read, but leaves out rows that were streamed just now."""
        return not self._catalog.of(table).num_rows and super().is_empty(table)

    def catalog_id(self, table: exp.Table) -> str:
        return str(getattr(self._catalog.metadata(table), "created", None))

    def require_cleanable(self, table: exp.Table) -> None:
        stored = self._catalog.of(table)
        if stored.time_partitioning and not stored.time_partitioning.field:
            raise InputError(
                f"{_label(table)}: it is partitioned by ingestion time, and cleaning it in place would move rows to "
                "today's partition. Use --view or -o."
            )

    def require_private_copies(self, table: exp.Table) -> None:
        """A new table is open to all readers of its dataset, as any table is unless something narrows that."""
        stored = self._catalog.of(table)
        guards = {
            "column policies": has_column_policies(stored.schema),
            "tags that access may depend on": stored.to_api_repr().get("resourceTags"),
            "an encryption key of its own": self._has_own_key(stored),
            "row access policies": self._has_row_policies(table),
        }
        for guard in filter(guards.get, guards):
            raise InputError(
                f"{_label(table)}: it has {guard}, which a copy in its dataset would lack. For dedupe, pass "
                "--no-backup, and --removed with a place that you protect; for a load, leave out the deletes."
            )

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        raise InputError(
            f"{_label(table)}: its columns differ from these, and replacing a BigQuery table would lose its policies "
            "and partitioning. Drop it yourself, or write to another name."
        )

    def partition_column(self, table: exp.Table) -> str | None:
        by = partition_column(self._catalog.of(table))
        return by.name if by else None

    def has_schema(self, table: exp.Table) -> bool:
        return self._catalog.dataset(table.catalog, table.db) is not None

    def _has_row_policies(self, table: exp.Table) -> bool:
        if (listed := self._catalog.row_policies(table)) is not None:
            return bool(listed)
        return applied(self.engine.run(sql("SELECT count(*) FROM $table AS r", table=table)), "rowLevelSecurity")

    def _has_own_key(self, stored: bigquery.Table) -> bool:
        if stored.encryption_configuration is None:
            return False
        dataset = self._catalog.dataset(stored.project, stored.dataset_id)
        return not dataset or stored.encryption_configuration != dataset.default_encryption_configuration


def path_of(name: exp.Table) -> tuple[str, ...]:
    return tuple(part.name for part in name.parts)


def _label(name: exp.Table) -> str:
    return f"bigquery://{name.catalog}::{name.db}.{name.name}"
