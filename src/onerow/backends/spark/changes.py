"""All the row changes of one table, as a single MERGE that is idempotent."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from onerow.backends.apply import is_affected
from onerow.backends.spark.dialect import SPARK, merge
from onerow.backends.spark.types import kind_of
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.statements import aliased
from onerow.sqlgen.trees import Expr, Part, alias, all_of, any_of, cast, column, name, sql, union_all

_STAYS = "_onerow_stays"


class NetChange:
    """The net effect of deletes, updates and inserts on one table."""

    def __init__(self, natives: Mapping[str, str], stored: Expr | None) -> None:
        self._columns = [Column(name, kind_of(native), native) for name, native in natives.items()]
        self._refs = [col.ref for col in self._columns]
        self._stored = stored
        self._removals: list[Expr] = []  # the conditions under which a stored row goes; never NULL
        self._added: list[Expr] = []

    @property
    def overwrites(self) -> bool:
        """Whether no stored row remains."""
        return self._stored is None

    def add(self, change: RowChange) -> None:
        if isinstance(change, Insert):
            self._added.append(self._inserted(change))
        elif isinstance(change, Update):
            updated = self._updated(change)
            self._remove(is_affected(change))
            self._added.append(updated)
        elif change.where is None:
            self._stored, self._removals, self._added = None, [], []
        else:
            self._remove(is_affected(change))

    def affected(self, change: Update | Delete) -> Expr:
        """The rows that a change would reach if it came next."""
        rest = [] if self._stored is None else [self._where(self._stored, self._is_spared())]
        current = [self._where(rows, exp.true()) for rows in [*rest, *self._added] or [self._no_rows()]]
        return self._where(union_all(current), is_affected(change))

    def rows(self) -> Expr:
        """Every value that the change touches: a row for each copy that stays, or one that says none does."""
        added = union_all(self._added or [self._no_rows()])
        template = "SELECT $columns, $stays FROM $rows AS t WHERE $met"
        parts = [sql(template, columns=self._refs, stays=alias(True, _STAYS), rows=added, met=True)]
        touched = list(self._removals)
        if self._added:
            is_added = "EXISTS (SELECT 1 FROM $added AS b WHERE $same)"
            touched.append(sql(is_added, added=added, same=_same(self._columns)))
        if self._stored is not None and touched:  # in one scan, however many changes there were
            stays = alias(self._is_spared() if self._added else False, _STAYS)
            parts.append(sql(template, columns=self._refs, stays=stays, rows=self._stored, met=any_of(touched)))
        return union_all(parts)

    def _is_spared(self) -> Expr:
        return all_of(sql("NOT $met", met=met) for met in self._removals)

    def _remove(self, condition: Expr) -> None:
        # An EXISTS is never NULL, and bare it runs as an anti join.
        known = condition if isinstance(condition, exp.Exists) else sql("coalesce($met, FALSE)", met=condition)
        spared = sql("NOT $known", known=known)
        self._removals.append(known)
        self._added = [self._where(rows, spared) for rows in self._added]

    def _inserted(self, change: Insert) -> Expr:
        query = change.rows.copy()
        rows = query if isinstance(query, exp.Values) else exp.Subquery(this=query)
        rows.set("alias", exp.TableAlias(this=exp.to_identifier("n"), columns=[*map(name, change.columns)]))
        values = self._typed({given: column(given) for given in change.columns})
        return exp.Select(expressions=values, from_=exp.From(this=rows))

    def _updated(self, change: Update) -> Expr:
        values = {col.name: change.values.get(col.name, column(col.name, "t")) for col in self._columns}
        if change.using is None:
            return sql("SELECT $values FROM $met AS t", values=self._typed(values), met=self.affected(change))
        # A stored row that meets several others is still one row.
        template = """SELECT $columns FROM (
                        SELECT $values, row_number() OVER (PARTITION BY $each, t._onerow_nth) AS _onerow_match
                        FROM (SELECT *, row_number() OVER (PARTITION BY $each) AS _onerow_nth FROM $met AS t) AS t
                        JOIN $others AS b ON $condition) AS u WHERE _onerow_match = 1"""
        slots = {"met": self.affected(change), "others": change.using, "condition": change.where}
        return sql(template, columns=self._refs, values=self._typed(values), each=_exact(self._columns, "t"), **slots)

    def _where(self, rows: Expr, condition: Expr) -> Expr:
        return sql("SELECT $columns FROM $rows AS t WHERE $met", columns=self._refs, rows=rows, met=condition)

    def _typed(self, values: Mapping[str, Part]) -> list[Expr]:
        return [alias(cast(values.get(col.name), col.native), col.name) for col in self._columns]

    def _no_rows(self) -> Expr:
        return sql("SELECT $nulls WHERE FALSE", nulls=self._typed({}))


def own_columns(changed: Sequence[Column]) -> list[Column]:
    """Of the columns of `NetChange.rows`, the table's."""
    return [col for col in changed if col.name != _STAYS]


def staying(rows: Expr, columns: Sequence[Column]) -> Expr:
    """Of `NetChange.rows`, those that the table then has."""
    template = "SELECT $columns FROM $rows AS r WHERE $stays"
    return sql(template, columns=[col.ref for col in columns], rows=rows, stays=column(_STAYS))


def merged(table: exp.Table, rows: Expr, columns: Sequence[Column], *, overwrite: bool) -> Expr:
    """Delete all copies of each value in `NetChange.rows`, and insert those that stay."""
    template = """SELECT $columns, FALSE AS _onerow_stays
                  FROM (SELECT *, row_number() OVER (PARTITION BY $each) AS _onerow_nth FROM $rows AS r) AS n
                  WHERE _onerow_nth = 1
                  UNION ALL SELECT $columns, _onerow_stays FROM $rows AS r WHERE _onerow_stays"""
    refs = [col.ref for col in columns]
    source = sql(template, columns=refs, each=_exact(columns, "r"), rows=rows)
    stays, delete = column(_STAYS, "b"), exp.var("DELETE")
    values = exp.Tuple(expressions=[column(col.name, "b") for col in columns])
    insert = exp.Insert(this=exp.Tuple(expressions=refs), expression=values)
    actions = [exp.When(matched=True, then=delete), exp.When(matched=False, condition=stays, then=insert)]
    if overwrite:
        actions.append(exp.When(matched=False, source=True, then=delete.copy()))
    condition = all_of([sql("NOT $stays", stays=stays), _same(columns)])
    return merge(aliased(table, "t"), aliased(source, "b"), condition, *actions)


def _exact(columns: Sequence[Column], side: str) -> list[Expr]:
    return [SPARK.comparable(column(col.name, side), col) for col in columns]


def _same(columns: Sequence[Column]) -> Expr:
    return all_of(map(SPARK.same, _exact(columns, "t"), _exact(columns, "b")))
