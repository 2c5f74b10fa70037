"""Staging: a source's rows on the target's engine, under the target's column names and in the target's types."""

from collections.abc import Collection, Mapping, Sequence

from onerow.backends.duckdb.dialect import kind_of
from onerow.backends.plan import Plan
from onerow.backends.table import Table
from onerow.core.errors import InputError, shown
from onerow.incremental.erased_keys import ErasedKeys
from onerow.incremental.schema_evolution import IncomingColumn
from onerow.incremental.settings import Settings
from onerow.io.files.parquet.reader import require_portable
from onerow.io.sources import Source
from onerow.io.tables import table_source
from onerow.io.types.conversion import Conversion, converted, refuse_misfits
from onerow.io.types.inference import infer_types, merged_values
from onerow.rules.identity import Identity, directions
from onerow.rules.relations import negated, select, where
from onerow.rules.rounding import is_rounded
from onerow.rules.timeline import omitted
from onerow.rules.value_formats import ValueFormat
from onerow.sqlgen.changes import AddColumn, DropTable, Insert, RetypeColumn
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import NUMBERS, Column, Kind, Schema
from onerow.sqlgen.trees import FILE, POSITION, Expr, alias, any_of, call, cast, column, sql


class Batch:
    """`source` has the rows. The plan gains the statements that create the target or evolve its columns.

    The arguments name columns as the origin does; the attributes name them as the target does.
    """

    def __init__(
        self,
        origin: Source,
        plan: Plan,
        settings: Settings,
        key: Sequence[Column],
        *,
        helpers: Mapping[str, Expr],  # more values to carry, over the origin's rows
        added: Mapping[str, str],  # the command's own columns, with their DuckDB types
        ordered: Sequence[Column] = (),  # stored as numbers or times, whatever their format
        unstored: Sequence[Column] = (),  # carried in the batch, but not into the target
        read_once: bool = False,  # the command itself calls `materialize` if it must read the rows twice
        suppress: bool = True,  # False if the command itself leaves out the rows of `erased` keys
    ) -> None:
        self.plan, self.settings = plan, settings
        self._origin, self._key, self._ordered = origin, key, ordered
        self._target, self._dialect = plan.target, plan.engine.dialect
        for name in added:
            if clash := origin.schema.without(unstored).get(name):
                raise InputError(
                    f"{origin.label}: it already has a column {clash.name}, which onerow would add. Rename it."
                )
        generated = plan.target.database.generated_columns(plan.target.name) if plan.target.exists else set()
        self._names = {old.name: self._stored_name(old.name) for old in origin.schema}
        incoming = [old for old in origin.schema.without(unstored) if self._names[old.name] not in generated]
        self.retyped: dict[str, str] = {}  # the stored columns that widen, with their new types
        self.money: dict[str, str] = {}  # the new columns that are stored without their currency sign, with that sign
        is_read_again = origin.engine.host is plan.engine.host  # to another engine the rows are copied once
        self._may_change = is_read_again and origin.may_change
        self.source = self._staged(incoming, helpers, read_once=read_once)
        self._require_order_kept()
        self.key = tuple(self.column(part) for part in key)
        # The columns that the batch gives the target, and those that the target will then have.
        self.columns = tuple(self.column(old) for old in incoming)
        self.schema = self._evolved_schema(added)
        self.layout = Layout(self.key, self.schema.pick(settings.options.get("partition_by"), "--partition-by"))
        self.erased, self.suppressed = ErasedKeys(plan), 0
        if self.erased:
            self.materialize()
        self.delivered = self.rows  # with the rows of erased keys
        if self.erased and suppress:
            self.keep_only(self.erased.without(self.source, self.rows))

    @property
    def rows(self) -> Expr:
        return self.source.rows()

    @property
    def added_columns(self) -> list[str]:
        return [col.name for col in self.schema.without(self._target.schema)] if self._target.exists else []

    @property
    def is_repeatable(self) -> bool:
        """Whether the rows can be read twice: either they are the same, or the commit is refused."""
        origin = self._origin
        is_remote = origin.files and any(file.is_read_remotely for file in origin.files.files)
        return origin.session.embeds(self.plan.engine) and not (origin.where or is_remote)

    def materialize(self) -> None:
        """Copy the rows, if they could change between two readings."""
        if self._may_change:
            self.source.read_from(self.plan.materialize(self.rows, "batch"))
            self._may_change = False

    def keep_only(self, rows: Expr) -> int:
        """Suppress all other rows of the batch. Returns how many those are."""
        if dropped := self.plan.engine.count(self.rows) - self.plan.engine.count(rows):
            self.source.read_from(self.plan.materialize(rows, "batch"))
        self.suppressed += dropped
        return dropped

    def column(self, of_origin: Column) -> Column:
        return self.source.schema.find(self._names[of_origin.name], "the load")

    def define(self, table: Table, columns: Sequence[Column] | None = None) -> None:
        """Create the target, or a side table with some of its columns, or bring its columns up to date."""
        plan, wanted = self.plan, self.schema.columns if columns is None else columns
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

    def insert(self, values: Mapping[str, Expr], rows: Expr, count: int) -> None:
        """Add rows to the target, in the order that suits its layout."""
        order = self._dialect.insertion_order(self.layout)
        query = sql("SELECT $values FROM $rows AS n ORDER BY $order", values=[*values.values()], rows=rows, order=order)
        self.plan.changes.rows.append(Insert(self._target.name, list(values), query, count))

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
            rows = table.database.rows_near(table.name, self.rows, near) if near else table.name
            return sql("SELECT $values FROM $rows", values=[*values, *more], rows=rows)
        return sql("SELECT $values FROM (SELECT 1 AS one) AS one WHERE FALSE", values=[*values, *more])

    def _stored_name(self, name: str) -> str:
        stored = self._target.schema.get(name)
        return stored.name if stored else self._dialect.stored_name(name)

    def _conversions(self, incoming: Sequence[Column]) -> dict[str, Conversion]:
        """The conversion of each column. The target's state records which types were inferred or are still open."""
        origin, facts = self._origin, self.settings.facts
        inferred = set(facts.get("inferred", ()))
        # A column that has held only NULL has no type to keep yet, if the engine can still change its type.
        empty = set(facts.get("empty", ())) if self._dialect.retypes_columns else set()
        require_portable(origin.files, incoming)
        stored = {old.name: col for old in incoming if (col := self._target.schema.get(old.name))}
        target = table_source(self._target) if stored else origin
        still_empty = _all_null(target, [col for col in stored.values() if col.name in empty])
        typed = {name: col for name, col in stored.items() if col.name not in still_empty}
        known = facts.get("money", {})
        money = {name: known[col.name] for name, col in typed.items() if col.name in known and col.kind in NUMBERS}
        marks = {name: mark for name, (_, mark) in money.items()}
        guesses = infer_types(origin, self._key, typed, None if self.settings.command == "cdc" else marks)
        conversions = {old.name: Conversion(old) for old in origin.schema}
        new = [old for old in incoming if old.name not in typed]
        texts = [old for old in new if old.kind is Kind.TEXT and not old.literal and old.name not in guesses]
        all_null = _all_null(origin, texts)
        for old in incoming:
            name, guess = self._names[old.name], guesses.get(old.name)
            if old.name not in typed:
                conversions[old.name] = guess or self._as_new_column(old)
                continue
            inferred_type = origin.engine.dialect.common(guess.column if guess else old) or "VARCHAR"
            is_key = old in self._key
            amounts = self._money_format(old, *money[old.name]) if old.name in money else None
            conversions[old.name], wider = IncomingColumn(
                origin, old, inferred_type, target, typed[old.name], is_key, is_key and name in inferred, amounts
            ).resolve()
            if wider:
                self.retyped[name] = self._dialect.native(wider)
        self._keep_rows_apart(conversions, new, inferred)
        for old in new:
            name, conversion = self._names[old.name], conversions[old.name]
            (empty.add if old.name in all_null else empty.discard)(name)
            if conversion.value is not None:
                inferred.add(name)
            if conversion.money:
                self.money[name] = conversion.money.unit
                mark = conversion.money.mark if origin.formats.has_marks(old) else ""
                facts["money"] = known = known | {name: [conversion.money.unit, mark]}
            native = self._native(conversion.column)
            if old.name in stored and old.name not in all_null and native != stored[old.name].native:
                self.retyped[name] = native
        literal = {self._names[old.name] for old in origin.schema if old.literal} | set(facts.get("literal", ()))
        facts |= {"inferred": sorted(inferred), "empty": sorted(empty), "literal": sorted(literal)}
        return conversions

    def _money_format(self, old: Column, sign: str, usual_mark: str) -> ValueFormat | None:
        """How this batch writes a stored column of money, if as text."""
        origin = self._origin
        declared = origin.formats.known.get(old.name) if old.kind in NUMBERS else None  # by --types
        if declared and declared.unit not in ("", sign):
            raise InputError(
                f"{origin.label}: {old.name} is in {declared.unit}, but in {self._target.label} it is in {sign}. "
                "Convert the amounts, or give them a column of their own with --rename."
            )
        return origin.formats.money_format(old, sign, usual_mark) if old.kind is Kind.TEXT and not old.literal else None

    def _keep_rows_apart(self, conversions: dict[str, Conversion], new: Sequence[Column], inferred: set[str]) -> None:
        """Where whole rows are compared, an inferred type must not make duplicates of rows such as 1.1 and 1.10."""
        origin, options = self._origin, self.settings.options
        if self._key or options.get("mode") not in ("distinct", "unseen"):
            return
        compared = Identity.of(origin, options).compared
        guessed = [old for old in compared if old in new or self._names[old.name] in inferred]
        while merged := merged_values(origin, {old: conversions[old.name] for old in compared}, guessed):
            old, one, other = merged
            if old not in new:
                raise InputError(
                    f"{origin.label}: two rows differ in {old.name} {shown(one)} and {shown(other)}, which would be "
                    f"one value in {self._target.label}. Pass --types '{old.name}=text' to keep both rows, or give "
                    "--types that column's stored type to keep one."
                )
            conversions[old.name] = Conversion(old)

    def _require_order_kept(self) -> None:
        """An enum that arrives as plain text would be sorted by the alphabet."""
        origin = self._origin
        for name, _ in directions(origin.schema, self.settings.options.get("order_by")):
            old = origin.schema.get(name)
            if old is None or old.literal or not origin.engine.dialect.has_own_order(old):
                continue
            staged = self.column(old)
            is_plain_text = staged.kind is Kind.TEXT and not self._dialect.has_own_order(staged)
            if is_plain_text and self.source.formats.value_format(staged).meaning == "text":
                raise InputError(
                    f"{origin.label}: {old.name} would be plain text in {self._target.label}, so --order-by would lose "
                    f"the order of its type, {shown(old.native)}. Create the target with that type, or pass "
                    f"--types '{old.name}=text' to sort it as text."
                )

    def _as_new_column(self, old: Column) -> Conversion:
        """An order column such as 31/01/2026 is stored as a date, so that later loads can compare with it."""
        is_ordered = old in self._ordered and old not in self._key
        if old.native.startswith("ENUM(") and not (is_ordered or self._origin.table):  # later files may add categories
            return Conversion(Column(old.name, Kind.TEXT, "VARCHAR"), cast(old.ref, "VARCHAR"))
        if not (old.untyped and is_ordered):
            return Conversion(old)
        formats = self._origin.formats.value_format(old).formats
        if not formats or not formats[0].startswith(("%d", "%m", "%Y", "%y", "%b", "%B")):
            return Conversion(old)
        # Remembered, since a later file may hold only days that could also be months.
        self.settings.remember("date_format", formats[0].partition("%H")[0].partition("%I")[0].rstrip(" T"))
        return converted(self._origin, old, "TIMESTAMP" if any("%M" in form for form in formats) else "DATE")

    def _native(self, col: Column) -> str:
        return self._dialect.native(self._origin.engine.dialect.common(col) or col.native)

    def _staged(self, incoming: Sequence[Column], more: Mapping[str, Expr], *, read_once: bool) -> Source:
        origin, conversions = self._origin, self._conversions(incoming)
        values = {self._names[old.name]: conversions[old.name].value or old.ref for old in origin.schema}
        # A flag for an omitted column follows that column to its stored name.
        flags = {omitted(old): omitted(new) for old, new in self._names.items()}
        carried = {POSITION: origin.ordered, FILE: origin.has_files}
        helpers: dict[str, Expr] = {name: column(name) for name, is_present in carried.items() if is_present}
        helpers |= {flags.get(name, name): value for name, value in more.items()}
        origin.session.step("Staging")
        rows = origin.session.moved(select(values | helpers, origin.rows()), origin.engine, self.plan.engine)
        arrived, stored = self._as_source(rows, helpers), {self._names[old.name] for old in incoming}
        to_cast = [col for col in arrived.schema if col.name in stored and self._stored_type(col) != col.native]
        if self._may_change and (to_cast or not read_once):
            rows = self.plan.materialize(rows, "batch")
            arrived.read_from(rows)
            self._may_change = False
        values = {name: column(name) for name in [*arrived.schema.names, *helpers]}
        values |= {col.name: self._as_stored(arrived, col) for col in to_cast}
        return self._as_source(select(values, rows), helpers)

    def _as_source(self, rows: Expr, helpers: Collection[str]) -> Source:
        origin, engine, literal = self._origin, self.plan.engine, self.settings.facts["literal"]
        described = [col for col in engine.describe(where(rows)) if col.name not in helpers]
        columns = (Column(col.name, col.kind, col.native, literal=col.name in literal) for col in described)
        schema = Schema(columns, origin.label)
        return Source(origin.session, engine, schema, rows, files=origin.files, ordered=origin.ordered, staged=True)

    def _stored_type(self, col: Column) -> str:
        stored = self._target.schema.get(col.name)
        if stored is None and col.native == '"NULL"':
            return "VARCHAR"
        return self.retyped.get(col.name) or (stored or col).native

    def _as_stored(self, arrived: Source, col: Column) -> Expr:
        """The last step to the stored type, with a check for what only the target's engine knows, such as lengths."""
        stored, native, dialect = self._target.schema.get(col.name), self._stored_type(col), self._dialect
        value = cast(col.ref, native)
        back = cast(value, col.native)
        if col.kind is Kind.JSON:
            value, back = dialect.from_json(col.ref, native)
        if col.kind is not Kind.TEXT or stored is None or stored.kind is Kind.TEXT:
            is_padded = col.kind is Kind.TEXT and dialect.pads(native)
            sides = [dialect.comparable(call("rtrim", side) if is_padded else side, col) for side in (col.ref, back)]
            lost = negated(dialect.same(*sides))
        elif (unlimited := dialect.without_limits(native)) != native:
            lost = negated(dialect.same(cast(col.ref, unlimited), cast(value, unlimited)))
        else:  # the second test never holds, but makes the engine parse each value while its column can be named
            unparsed = sql("$text IS NOT NULL AND $value IS NULL", text=col.ref, value=dialect.text(value))
            lost = any_of([is_rounded(col, stored, value, dialect), unparsed])
        type_name = f"{native}, that column's type in {self._target.label},"
        refuse_misfits(arrived, col, lost, type_name, "widen the column")
        return value

    def _evolved_schema(self, added: Mapping[str, str]) -> Schema:
        given = {col.name: col for col in self.columns}
        columns = [given.pop(col.name, col) for col in self._target.schema] + list(given.values())
        have = Schema(columns, self._target.label)
        for name, native in added.items():
            columns += [] if have.get(name) else [Column(name, kind_of(native), self._dialect.native(native))]
        return Schema(columns, self._target.label)


def file_lacks(source: Source) -> dict[str, Expr]:
    """For each column that some of a source's files lack, whether a row comes from such a file."""
    has = [source.columns_of(index) for index in range(len(source.files.files))] if source.files else []
    flags = {}
    for name in source.schema.names:
        if lacking := [index for index, names in enumerate(has) if name not in names]:
            flags[name] = sql("$file IN ($lacking)", file=column(FILE), lacking=lacking)
    return flags


def _all_null(source: Source, columns: Sequence[Column]) -> set[str]:
    """The names of the columns that have no value. The first rows answer for most, and spare them a full scan."""
    for template in ("SELECT $refs FROM $rows AS r LIMIT 1000", "SELECT $refs FROM $rows AS r"):
        if not columns:
            break
        rows = sql(template, refs=[col.ref for col in columns], rows=source.rows(numbered=False))
        filled = source.engine.one(select([call("count", col.ref) for col in columns], rows))
        columns = [col for col, count in zip(columns, filled, strict=True) if not count]
    return {col.name for col in columns}
