"""A table as a change set leaves it: its files, less the deleted rows, plus the new rows."""

from collections.abc import Sequence

from sqlglot import exp

from onerow.backends.apply import inserted_rows
from onerow.backends.lakehouse.dialect import ADDRESS, PLACE_BITS, Field, StoredType
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.files import Files, without
from onerow.backends.transfer import refusing_nanoseconds
from onerow.sqlgen.changes import Delete, Insert, Update
from onerow.sqlgen.trees import Expr, alias, cast, column, sql, union_all


class Draft:
    def __init__(
        self,
        engine: LakehouseEngine,
        fields: Sequence[Field],
        files: Files | None,
        partition_by: Sequence[str] = (),
    ) -> None:
        self._engine, self._dialect, self.files = engine, engine.dialect, files
        self.fields, self.partition_by = list(fields), list(partition_by)
        self._stored = {field["name"]: field["type"] for field in fields}
        self.numbers = list(range(len(files.all))) if files else []  # of the files that still count
        self.changed = self.overwrites = files is None  # `overwrites` says that none of the files can stay
        self._gone: list[Expr] = []  # the addresses of deleted rows
        self._added: list[Expr] = []  # their addresses are negative

    def rows(self, numbers: Sequence[int] | None = None, *, addressed: bool = False) -> Expr:
        """The new rows, and those that remain in some of the files."""
        names = [field["name"] for field in self.fields]
        if addressed:
            names.append(ADDRESS)
        rows = self._remaining([self._in_files(self.numbers if numbers is None else numbers), *self._added])
        return sql("SELECT $names FROM $rows AS r", names=[*map(column, names)], rows=rows)

    def stored(self, numbers: Sequence[int]) -> Expr:
        """The rows that remain in some of the files, with ADDRESS."""
        return self._remaining([self._in_files(numbers)])

    def deleted(self, numbers: Sequence[int]) -> Expr:
        template = "SELECT * FROM $rows AS r SEMI JOIN $gone AS g USING (_onerow_address)"
        return sql(template, rows=self._in_files(numbers), gone=union_all(self._gone))

    def deleted_by_file(self) -> dict[int, int]:
        """How many rows were deleted from each file, by its number."""
        if not (self._gone and self.numbers):
            return {}
        template = """SELECT $address >> $bits, count(DISTINCT $address) FROM $gone AS g
                      WHERE $address >= 0 GROUP BY 1 ORDER BY 1"""
        return dict(
            self._engine.fetch(sql(template, address=column(ADDRESS), bits=PLACE_BITS, gone=union_all(self._gone)))
        )

    def add_column(self, label: str, native: str) -> None:
        self.fields.append(self._dialect.new_field(label, native))
        self.changed = True

    def drop_column(self, label: str) -> None:
        (old,) = (field for field in self.fields if field["name"] == label)
        self._change_fields([field for field in self.fields if field is not old], old["type"], None)
        self._stored.pop(label, None)

    def retype(self, label: str, native: str) -> None:
        place = [field["name"] for field in self.fields].index(label)
        new = self.fields[place] | {"type": self._dialect.stored_type(native)}
        if self._dialect.native_of(new) != self._dialect.native_of(self.fields[place]):
            fields = [*self.fields[:place], new, *self.fields[place + 1 :]]
            self._change_fields(fields, self.fields[place]["type"], new["type"])

    def _change_fields(self, fields: list[Field], old: StoredType, new: StoredType | None) -> None:
        if not self._dialect.evolves(old, new):
            self._rewrite(fields)
            return
        self.fields, self.changed = fields, True
        values = self._values({name: column(name) for name in [*(field["name"] for field in fields), ADDRESS]})
        self._added = [sql("SELECT $values FROM $rows AS r", values=values, rows=rows) for rows in self._added]

    def _rewrite(self, fields: list[Field]) -> None:
        """Rows that this run has deleted need not fit the new fields, so those that remain are picked first."""
        rows = self._engine.materialize(self.rows(), "remaining") if self._gone or self._added else None
        self.fields, self.overwrites, self.changed = fields, True, True
        if rows is not None:
            self.numbers, self._gone, self._added = [], [], []
            names = [field["name"] for field in fields]
            self.insert(Insert(rows, names, sql("SELECT $names FROM $rows", names=[*map(column, names)], rows=rows)))

    def insert(self, change: Insert) -> Expr:
        """This, `delete` and `update` return a relation with a row for each row that they change."""
        given = inserted_rows(change)
        exact = {
            col.name: refusing_nanoseconds(col, self._dialect.format, col.ref) for col in self._engine.describe(given)
        }
        address = sql("$first - row_number() OVER ()", first=-len(self._added) << PLACE_BITS)
        values = self._values(exact | {ADDRESS: address})
        added = self._engine.materialize(sql("SELECT $values FROM $rows AS n", values=values, rows=given), "added")
        self._added.append(sql("SELECT * FROM $added", added=added))
        self.changed = True
        return added

    def delete(self, change: Delete) -> Expr:
        condition, others = change.where, change.using
        self.changed = True
        if condition is None:
            rows = self.rows()
            self.numbers, self._gone, self._added, self.overwrites = [], [], [], True
            return rows
        if (addresses := _addresses(condition, others)) is None:
            template = "SELECT t._onerow_address FROM $rows AS t "
            template += "WHERE $condition" if others is None else "SEMI JOIN $others AS b ON $condition"
            addresses = sql(template, rows=self._candidates(condition, others), others=others, condition=condition)
        self._gone.append(sql("SELECT * FROM $gone", gone=self._engine.materialize(addresses, "gone")))
        return sql("SELECT DISTINCT * FROM $gone AS g", gone=self._gone[-1])

    def update(self, change: Update) -> Expr:
        condition, others = change.where, change.using
        names = [field["name"] for field in self.fields]
        values = [alias(change.values.get(name, column(name, "t")), name) for name in [*names, ADDRESS]]
        template = "SELECT DISTINCT ON (t._onerow_address) $values FROM $rows AS t "
        template += "WHERE $condition" if others is None else "JOIN $others AS b ON $condition"
        query = sql(
            template, values=values, rows=self._candidates(condition, others), others=others, condition=condition
        )
        updated = self._engine.materialize(query, "updated")
        self._gone.append(sql("SELECT _onerow_address FROM $updated", updated=updated))
        rows = sql("SELECT $names FROM $updated", names=[*map(column, names)], updated=updated)
        return self.insert(Insert(change.table, names, rows))

    def _candidates(self, condition: Expr, others: Expr | None) -> Expr:
        """The rows, with ADDRESS, less those in files where none can meet the condition."""
        return self.rows(self.files_reached(condition, others), addressed=True)

    def files_reached(self, condition: Expr, others: Expr | None) -> Sequence[int] | None:
        """Their numbers, or None for all."""
        numbers = None
        if (addresses := _addresses(condition, others)) is not None:
            template = "SELECT DISTINCT _onerow_address >> $bits FROM $rows AS a WHERE _onerow_address >= 0 ORDER BY 1"
            numbers = [number for (number,) in self._engine.fetch(sql(template, bits=PLACE_BITS, rows=addresses))]
        elif others and self.files and not self.overwrites and (equal := _equated(condition)):
            keys = sql("SELECT $keys FROM $others AS b", keys=[*map(alias, equal.values(), equal)], others=others)
            natives = {field["name"]: self._dialect.native_of(field) for field in self.fields}
            alike = [col for col in self._engine.describe(keys) if col.native == natives.get(col.name)]
            numbers = self.files.near(keys, alike)
        return numbers

    def _remaining(self, parts: list[Expr]) -> Expr:
        return without(union_all(parts), union_all(self._gone)) if self._gone else union_all(parts)

    def _in_files(self, numbers: Sequence[int]) -> Expr:
        if not (self.files and numbers):
            return sql("SELECT $values WHERE FALSE", values=self._values({}))
        values = self._values({name: column(name) for name in [*self._stored, ADDRESS]})
        return sql("SELECT $values FROM $rows AS s", values=values, rows=self.files.view(numbers))

    def _values(self, given: dict[str, Expr]) -> list[Expr]:
        natives = {field["name"]: self._dialect.native_of(field) for field in self.fields} | {ADDRESS: "BIGINT"}
        return [alias(cast(given.get(name), native), name) for name, native in natives.items()]


def _addresses(condition: Expr, others: Expr | None) -> Expr | None:
    """The rows that a condition picks, if it simply lists their addresses. No file is opened to find those."""
    if others is None or not isinstance(condition, exp.EQ) or condition.this != column(ADDRESS, "t"):
        return None
    template = "SELECT $address AS _onerow_address FROM $others AS b WHERE $address IS NOT NULL"
    return sql(template, address=condition.expression, others=others)


def _equated(condition: Expr) -> dict[str, Expr]:
    """The columns of `t` that a condition requires to equal a column of `b`."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return _equated(condition.this) | _equated(condition.expression)
    if not isinstance(condition, exp.EQ | exp.NullSafeEQ):
        return {}
    # The only collation in plans is the exact one.
    sides = (side.this if isinstance(side, exp.Collate) else side for side in condition.unnest_operands())
    by_table = {side.table: side for side in sides if isinstance(side, exp.Column)}
    return {by_table["t"].name: by_table["b"]} if by_table.keys() == {"t", "b"} else {}
