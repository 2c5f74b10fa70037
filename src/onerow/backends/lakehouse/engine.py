"""The embedded engine, with each name of a table or of a side table replaced by a query over files."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.base import Engine
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.lakehouse.dialect import LakehouseDialect
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, name

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.backends.lakehouse.database import LakehouseDatabase

FILES = "files"  # in the `meta` of a table: the only files that need reading


class LakehouseEngine(DuckDBEngine):
    dialect: LakehouseDialect

    def __init__(
        self, local: DuckDBEngine, database: "LakehouseDatabase", dialect: LakehouseDialect, label: str
    ) -> None:
        super().__init__(local.connection, label)
        self._local, self._database, self.dialect = local, database, dialect

    @property
    def host(self) -> Engine:
        return self._local

    def for_host(self, query: Expr) -> Expr:
        return self._expanded(query, None)

    def _expanded(self, query: Expr, files: Sequence[int] | None) -> Expr:
        if not any(map(self._database.holds, query.find_all(exp.Table))):
            return query
        root = exp.Paren(this=query.copy())
        for named in list(filter(self._database.holds, root.find_all(exp.Table))):
            select = named.parent_select
            addressed = select is not None and not select.is_star
            numbers = named.meta.get(FILES) if files is None else files
            rows = self._database.draft(named).rows(numbers, addressed=addressed)
            label = named.args.get("alias") or exp.TableAlias(this=name(named.name))
            named.replace(rows if named.parent is root else exp.Subquery(this=rows, alias=label))
        expanded: Expr = root.this.pop()
        return expanded

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        return super().fetch(self.for_host(query))

    def describe(self, query: Expr) -> list[Column]:
        return super().describe(self._expanded(query, []))  # the log has the types

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:  # type: ignore[override]
        return super().batches(self.for_host(query))

    def transaction(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # only a commit changes anything
