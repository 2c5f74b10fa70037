"""A source's rows beside their target: on its engine, under its column names, in types that both can share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onerow.backends.duckdb.dialect import kind_of
from onerow.backends.plan import Plan
from onerow.backends.table import Table
from onerow.core.errors import InputError, shown
from onerow.incremental.schema_evolution import Fit
from onerow.incremental.settings import Settings
from onerow.io.sources import Source
from onerow.io.tables import table_source
from onerow.io.types.conversion import Conversion, converted, infer_types
from onerow.rules.rounding import is_rounded
from onerow.rules.timeline import omitted
from onerow.rules.value_formats import Style
from onerow.sqlgen.changes import AddColumn, DropTable, RetypeColumn
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import FILE, POSITION, Expr, alias, cast, column, sql


@dataclass(frozen=True)
class Intake:
    """How a verb wants a source's columns taken in. All are named as the source names them."""

    key: tuple[Column, ...] = ()
    ordered: tuple[Column, ...] = ()  # stored as numbers or times, in whatever notation they are written
    unstored: tuple[Column, ...] = ()  # carried in the batch, but not into the target
    helpers: Mapping[str, Expr] = field(default_factory=dict)  # more values to carry, over the source's rows
    added: Mapping[str, str] = field(default_factory=dict)  # the verb's own columns, with their DuckDB types
    read_once: bool = False  # the verb calls `steady` before it reads the rows twice


class Batch:
    """`source` has the rows. The plan gains the statements that create the target or evolve its columns."""

    def __init__(self, origin: Source, plan: Plan, settings: Settings, intake: Intake) -> None:
        self._origin, self._plan, self._settings, self._intake = origin, plan, settings, intake
        self._target, self._dialect = plan.target, plan.engine.dialect
        for name in intake.added:
            if clash := origin.schema.without(intake.unstored).get(name):
                raise InputError(f"{origin.label}: it has a column {clash.name}, which onerow would write. Rename one.")
        generated = plan.target.database.generated_columns(plan.target.name) if plan.target.exists else set()
        self._names = {old.name: self._stored_name(old.name) for old in origin.schema}
        self._unstored = {
            old.name for old in origin.schema if old in intake.unstored or self._names[old.name] in generated
        }
        self.retyped: dict[str, str] = {}  # the stored columns that widen, with their new types
        is_read_again = origin.engine.host is plan.engine.host  # to another engine the rows are copied once
        self._may_change = bool(is_read_again and origin.table and origin.table.may_change)
        if is_read_again and origin.files:
            plan.changes.checks.append(origin.files.require_unchanged)
        self.source = self._staged(self._conversions())
        self.key = tuple(self.column(part) for part in intake.key)
        # The columns that the batch gives the target, and those that the target will then have.
        self.columns = tuple(self.column(old) for old in origin.schema if old.name not in self._unstored)
        self.schema = self._evolved_schema()
        self.layout = Layout(self.key, self.schema.pick(settings.options.get("partition_by"), "--partition-by"))

    @property
    def added_columns(self) -> list[str]:
        return [col.name for col in self.schema.without(self._target.schema)] if self._target.exists else []

    @property
    def is_repeatable(self) -> bool:
        """Whether each reading gives the same rows, or else the commit is refused."""
        origin = self._origin
        is_remote = origin.files and any(file.is_read_remotely for file in origin.files.files)
        return origin.session.embeds(self._plan.engine) and not (origin.where or is_remote)

    def steady(self) -> None:
        """Copy the rows, if they could change between two readings."""
        if self._may_change:
            self.source.relation, self._may_change = self._plan.materialize(self.source.relation, "batch"), False

    def column(self, of_origin: Column) -> Column:
        return self.source.schema.find(self._names[of_origin.name], "the load")

    def define(self, table: Table, columns: Sequence[Column] | None = None) -> None:
        """Create the target, or a side table with some of its columns, or bring its columns up to date."""
        plan, wanted = self._plan, self.schema.columns if columns is None else columns
        if not (table.exists and self._target.exists):
            layout = self.layout if columns is None else Layout(tuple(part for part in self.key if part in wanted))
            if table.exists:  # left by a target that was dropped
                plan.changes.before.append(DropTable(table.name))
            plan.create(table, {col.name: col.native for col in wanted}, private=columns is not None, layout=layout)
            return
        self._dialect.require_short_names(col.name for col in wanted)
        stored = {col.name: col for col in table.schema}
        for col in wanted:
            if col.name not in stored:
                plan.changes.before.append(AddColumn(table.name, col.name, col.native))
            elif stored[col.name].native != col.native:
                plan.changes.before.append(RetypeColumn(table.name, stored[col.name], col.native))

    def stored(
        self, table: Table, columns: Sequence[Column] | None = None, *more: Expr, near: Sequence[Column] = ()
    ) -> Expr:
        """A table's rows as they will be once `define` has run; none, if it has yet to be created.

        Rows that equal none of the batch's in the columns `near` may be left out.
        """
        exists = table.exists and self._target.exists
        natives = {col.name: col.native for col in table.schema} if exists else {}
        values = []
        for col in self.schema.columns if columns is None else columns:
            value = col.ref if col.name in natives else None
            values.append(col.ref if natives.get(col.name) == col.native else alias(cast(value, col.native), col.name))
        if exists:
            near = [col for col in near if natives.get(col.name) == col.native]
            rows = table.database.rows_near(table.name, self.source.rows(), near) if near else table.name
            return sql("SELECT $values FROM $rows", values=[*values, *more], rows=rows)
        return sql("SELECT $values FROM (SELECT 1 AS one) AS one WHERE FALSE", values=[*values, *more])

    def _stored_name(self, name: str) -> str:
        stored = self._target.schema.get(name)
        return stored.name if stored else self._dialect.stored_name(name)

    def _conversions(self) -> dict[str, Conversion]:
        origin, facts = self._origin, self._settings.facts
        earned = infer_types(origin, self._intake.key)
        inferred, empty = set(facts.get("inferred", ())), set(facts.get("empty", ()))
        if not self._dialect.retypes_columns:  # so a column that began empty stays text
            empty.clear()
        conversions = {}
        for old in origin.schema:
            name, stored = self._names[old.name], self._target.schema.get(old.name)
            fresh = earned.get(old.name) or Conversion(old)
            if old.name in self._unstored:
                conversions[old.name] = Conversion(old)
            elif stored is None or (name in empty and not _has_values(table_source(self._target), stored)):
                conversions[old.name] = fresh = fresh if old.name in earned else self._read_in_order(old)
                # A column that has held only NULL has no type to keep yet.
                is_empty = old.kind is Kind.TEXT and not old.literal and not _has_values(origin, old)
                empty = empty | {name} if is_empty else empty - {name}
                inferred |= {name} if fresh.value is not None else set()
                if stored is not None and not is_empty and self._native(fresh.column) != stored.native:
                    self.retyped[name] = self._native(fresh.column)
            else:
                offered = origin.engine.dialect.common(fresh.column) or "VARCHAR"
                is_key = old in self._intake.key
                fit = Fit(origin, old, offered, table_source(self._target), stored, is_key, is_key and name in inferred)
                conversions[old.name], wider = fit.settle()
                self.retyped |= {name: self._dialect.native(wider)} if wider else {}
        literal = {self._names[old.name] for old in origin.schema if old.literal} | set(facts.get("literal", ()))
        facts |= {"inferred": sorted(inferred), "empty": sorted(empty), "literal": sorted(literal)}
        return conversions

    def _read_in_order(self, old: Column) -> Conversion:
        """An order column such as 31/01/2026 is stored as a date, so that later loads can compare with it."""
        origin = self._origin
        if not old.untyped or old not in self._intake.ordered or old in self._intake.key:
            return Conversion(old)
        notation = origin.formats.notation(old)
        if notation.style is not Style.FORMATTED_TIME or not notation.formats[0].startswith(
            ("%d", "%m", "%Y", "%y", "%b", "%B")
        ):
            return Conversion(old)
        # A later file may hold only days that could be months.
        self._settings.options.setdefault(
            "date_format", notation.formats[0].partition("%H")[0].partition("%I")[0].rstrip(" T")
        )
        return converted(origin, old, "TIMESTAMP" if any("%M" in form for form in notation.formats) else "DATE")

    def _native(self, col: Column) -> str:
        return self._dialect.native(self._origin.engine.dialect.common(col) or col.native)

    def _staged(self, conversions: Mapping[str, Conversion]) -> Source:
        origin, engine = self._origin, self._plan.engine
        values = [alias(conversions[old.name].value or old.ref, self._names[old.name]) for old in origin.schema]
        # A flag for an omitted column follows that column to its stored name.
        flags = {omitted(old): omitted(new) for old, new in self._names.items()}
        helpers: dict[str, Expr] = {
            name: column(name) for name in [POSITION] * origin.ordered + [FILE] * bool(origin.files)
        }
        helpers |= {flags.get(name, name): value for name, value in self._intake.helpers.items()}
        values += [alias(value, name) for name, value in helpers.items()]
        origin.session.step("Staging")
        rows = sql("SELECT $values FROM $rows AS r", values=values, rows=origin.rows())
        rows = origin.session.moved(rows, origin.engine, engine)
        arrived = self._as_source(rows, helpers)
        stored = {self._names[old.name] for old in origin.schema if old.name not in self._unstored}
        needs_checks = any(self._stored_type(col) != col.native for col in arrived.schema if col.name in stored)
        if self._may_change and (needs_checks or not self._intake.read_once):
            arrived.relation = rows = self._plan.materialize(rows, "batch")
            self._may_change = False
        values = [
            alias(self._as_stored(arrived, col), col.name) if col.name in stored else col.ref for col in arrived.schema
        ]
        return self._as_source(
            sql("SELECT $values FROM $rows AS r", values=[*values, *map(column, helpers)], rows=rows), helpers
        )

    def _as_source(self, rows: Expr, helpers: Collection[str]) -> Source:
        origin, engine, literal = self._origin, self._plan.engine, self._settings.facts["literal"]
        described = engine.describe(sql("SELECT * FROM $rows AS r", rows=rows))
        columns = (
            Column(c.name, c.kind, c.native, literal=c.name in literal) for c in described if c.name not in helpers
        )
        source = Source(origin.session, engine, Schema(columns, origin.label), rows, files=origin.files)
        source.ordered, source.streaming = origin.ordered, False
        return source

    def _stored_type(self, col: Column) -> str:
        stored = self._target.schema.get(col.name)
        if stored is None and col.native == '"NULL"':
            return "VARCHAR"
        return self.retyped.get(col.name) or (stored or col).native

    def _as_stored(self, arrived: Source, col: Column) -> Expr:
        """The last step to the stored type, with a check for what only the target's engine knows, such as lengths."""
        stored, native = self._target.schema.get(col.name), self._stored_type(col)
        if native == col.native:
            return col.ref
        value = cast(col.ref, native)
        if (lost := self._is_lost(col, stored, native)) is None:
            return value
        query = sql(
            "SELECT $value FROM $rows AS r WHERE $lost LIMIT 1", value=col.ref, rows=arrived.relation, lost=lost
        )
        for (misfit,) in arrived.engine.fetch(query):
            raise InputError(
                f"{arrived.place_of(lost)}: {col.name} {shown(misfit)} does not fit {native}, that column's type in "
                f"{self._target.label}, without loss. Correct the value, or widen the column."
            )
        return value

    def _is_lost(self, col: Column, stored: Column | None, native: str) -> Expr | None:
        dialect, value = self._dialect, cast(col.ref, native)
        if col.kind is not Kind.TEXT or stored is None or stored.kind is Kind.TEXT:
            sides = [dialect.comparable(side, col) for side in (col.ref, cast(value, col.native))]
        elif (unlimited := dialect.without_limits(native)) != native:
            sides = [cast(side, unlimited) for side in (col.ref, value)]
        else:  # the engine's own parser refuses what it cannot read
            return is_rounded(col, stored, value, dialect) if dialect.common(stored) is None else None
        return sql("NOT $same", same=dialect.same(*sides))

    def _evolved_schema(self) -> Schema:
        given = {col.name: col for col in self.columns}
        columns = [given.pop(col.name, col) for col in self._target.schema] + list(given.values())
        have = Schema(columns, self._target.label)
        for name, native in self._intake.added.items():
            columns += [] if have.get(name) else [Column(name, kind_of(native), self._dialect.native(native))]
        return Schema(columns, self._target.label)


def _has_values(source: Source, of: Column) -> bool:
    query = sql(
        "SELECT 1 FROM $rows AS r WHERE $value IS NOT NULL LIMIT 1", rows=source.rows(numbered=False), value=of.ref
    )
    return bool(source.engine.fetch(query))
