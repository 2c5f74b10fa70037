"""A table as a plan's statements leave it: its files, less the rows that went, plus the rows that came.

Nothing is copied until the draft is written out, and then only the files that lost a row.
"""

from collections.abc import Sequence

from sqlglot import exp

from onerow.backends.delta.dialect import ADDRESS, PARTITION_BY, PLACE_BITS, Field, native_of, new_field, stored_type
from onerow.backends.delta.scan import Files, TableFiles, without
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.core.errors import InputError, shown
from onerow.sqlgen.trees import Expr, alias, cast, column, name, sql, union_all


class Draft:
    def __init__(
        self,
        engine: DuckDBEngine,
        label: str,
        fields: Sequence[Field],
        files: Files | None,
        partition_by: Sequence[str] = (),
    ) -> None:
        self._engine, self._label, self.files = engine, label, files
        self.fields, self.partition_by = list(fields), list(partition_by)
        self._stored = {field["name"]: field["type"] for field in fields}
        self.numbers = list(range(len(files.all))) if files else []  # of the files that still count
        self.changed = self.whole = files is None  # `whole` says that none of the files can stay
        self._gone: list[Expr] = []  # each has ADDRESS
        self._added: list[Expr] = []
        self._addressed = 0  # how many of `_added` are held, with an ADDRESS that is in no file

    @classmethod
    def created(cls, engine: DuckDBEngine, label: str, create: Expr) -> "Draft":
        fields = [new_field(found.name, found.args["kind"].args["kind"]) for found in create.this.expressions]
        return cls(engine, label, fields, None, create.meta.get(PARTITION_BY, ()))

    @property
    def has_new_rows(self) -> bool:
        return bool(self._added)

    def rows(self, numbers: Sequence[int] | None = None, *, addressed: bool = False) -> Expr:
        """The new rows, and those that remain in some of the files."""
        numbers = self.numbers if numbers is None else numbers
        parts = [self._from_files(self.files.view(numbers))] if self.files and numbers else []
        if held := [*parts, *self._added[: self._addressed]]:
            parts = [without(union_all(held), union_all(self._gone))] if self._gone else held
        if not (parts := parts + self._added[self._addressed :]):
            parts = [sql("SELECT $values WHERE FALSE", values=self._values({}))]
        names = [field["name"] for field in self.fields] + [ADDRESS] * addressed
        return sql("SELECT $names FROM $rows AS r", names=[*map(column, names)], rows=union_all(parts))

    def losses(self) -> dict[int, int]:
        """How many rows have gone from each file that lost any."""
        if not (self._gone and self.numbers):
            return {}
        template = """SELECT $address >> $bits, count(DISTINCT $address) FROM $gone AS g
                      WHERE $address >= 0 GROUP BY 1 ORDER BY 1"""
        return dict(
            self._engine.fetch(sql(template, address=column(ADDRESS), bits=PLACE_BITS, gone=union_all(self._gone)))
        )

    def alter(self, action: Expr) -> None:
        self.changed = True
        if isinstance(action, exp.ColumnDef):
            self.fields.append(new_field(action.name, action.args["kind"].args["kind"]))
            return
        place = [field["name"] for field in self.fields].index(action.name)
        old = self.fields[place]
        new = old | {"type": stored_type(action.args["dtype"].args["kind"])}
        if native_of(new) != native_of(old):
            self.fields[place], self.whole = new, True

    def insert(self, names: Sequence[str], query: Expr) -> None:
        """`query` names no draft, so it gives the same rows whenever it is run."""
        renamed = exp.TableAlias(this=name("n"), columns=[*map(name, names)])
        given = exp.select("*").from_(exp.Subquery(this=query.copy(), alias=renamed))
        self._require_microseconds(given)
        values = self._values({name: column(name) for name in names})
        self._added.append(sql("SELECT $values FROM $rows AS n", values=values, rows=given))
        self.changed = True

    def delete(self, condition: Expr, others: Expr | None) -> None:
        """`condition` knows the draft as `t`, and `others` as `b`."""
        self.changed = True
        if condition == exp.true() and others is None:
            self.numbers, self._gone, self._added, self._addressed, self.whole = [], [], [], 0, True
            return
        found = _addresses(condition, others)
        if found is None:
            template = "SELECT t._onerow_address FROM $rows AS t "
            template += "WHERE $condition" if others is None else "SEMI JOIN $others AS b ON $condition"
            found = sql(template, rows=self._candidates(condition, others), others=others, condition=condition)
        self._gone.append(sql("SELECT * FROM $held", held=self._engine.materialize(found, "gone")))

    def update(self, changes: dict[str, Expr], condition: Expr, others: Expr | None) -> None:
        names = [field["name"] for field in self.fields]
        values = [alias(changes.get(name, column(name, "t")), name) for name in [*names, ADDRESS]]
        template = "SELECT DISTINCT ON (t._onerow_address) $values FROM $rows AS t "
        template += "WHERE $condition" if others is None else "JOIN $others AS b ON $condition"
        rows = self._candidates(condition, others)
        held = self._engine.materialize(
            sql(template, values=values, rows=rows, others=others, condition=condition), "updated"
        )
        self._gone.append(sql("SELECT _onerow_address FROM $held", held=held))
        self.insert(names, sql("SELECT $names FROM $held", names=[*map(column, names)], held=held))

    def address_new_rows(self) -> None:
        """So that a later statement can change them."""
        for index in range(self._addressed, len(self._added)):
            template = "SELECT * REPLACE ($first - row_number() OVER () AS _onerow_address) FROM $rows AS n"
            held = self._engine.materialize(sql(template, first=-index << PLACE_BITS, rows=self._added[index]), "added")
            self._added[index] = sql("SELECT * FROM $held", held=held)
        self._addressed = len(self._added)

    def _candidates(self, condition: Expr, others: Expr | None) -> Expr:
        """The rows, with ADDRESS, less those in files where none can meet the condition."""
        numbers = None
        if (found := _addresses(condition, others)) is not None:
            template = "SELECT DISTINCT _onerow_address >> $bits FROM $found AS a WHERE _onerow_address >= 0 ORDER BY 1"
            numbers = [number for (number,) in self._engine.fetch(sql(template, bits=PLACE_BITS, found=found))]
        elif others and isinstance(self.files, TableFiles) and not self.whole and (equal := _equated(condition)):
            keys = sql("SELECT $keys FROM $others AS b", keys=[*map(alias, equal.values(), equal)], others=others)
            natives = {field["name"]: native_of(field) for field in self.fields}
            alike = [col for col in self._engine.describe(keys) if col.native == natives.get(col.name)]
            numbers = self.files.near(keys, alike)
        return self.rows(numbers, addressed=True)

    def _from_files(self, rows: Expr) -> Expr:
        values = self._values({name: column(name) for name in [*self._stored, ADDRESS]})
        return sql("SELECT $values FROM $rows AS s", values=values, rows=rows)

    def _values(self, given: dict[str, Expr]) -> list[Expr]:
        natives = {field["name"]: native_of(field) for field in self.fields} | {ADDRESS: "BIGINT"}
        return [alias(cast(given.get(name), native), name) for name, native in natives.items()]

    def _require_microseconds(self, rows: Expr) -> None:
        natives = {field["name"]: native_of(field) for field in self.fields}
        for col in self._engine.describe(rows):
            if "_NS" in col.native:
                template = "SELECT CAST($value AS TEXT) FROM $rows AS n WHERE $back IS DISTINCT FROM $value LIMIT 1"
                back = cast(cast(col.ref, natives[col.name]), col.native)
                for (value,) in self._engine.fetch(sql(template, value=col.ref, rows=rows, back=back)):
                    raise InputError(
                        f"{self._label}: {col.name} {shown(value)} is finer than Delta's microseconds. "
                        f"Round it, or pass --types '{col.name}=text'."
                    )


def _addresses(condition: Expr, others: Expr | None) -> Expr | None:
    """The rows that a condition picks, if it simply lists their addresses. No file is opened to find those."""
    if others is None or not isinstance(condition, exp.EQ) or condition.this != column(ADDRESS, "t"):
        return None
    template = "SELECT $held AS _onerow_address FROM $others AS b WHERE $held IS NOT NULL"
    return sql(template, held=condition.expression, others=others)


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
