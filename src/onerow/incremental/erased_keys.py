"""The keys that `erase` removed, kept as salted hashes so that their rows are suppressed if they arrive again."""

import secrets

from onerow.backends.plan import Plan
from onerow.backends.state import ERASED, Document
from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, anti_join, select, where
from onerow.sqlgen.changes import CreateTable, Insert
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, cast, column, sql

_HASH = "hash"


class ErasedKeys:
    """A target has one rule for each key by which it was erased: the key's columns, --normalize, and a salt."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._rules = plan, plan.state.all(ERASED)
        if self._rules and not plan.target.side(ERASED).exists:
            raise InputError(
                f"{plan.target.label}: its side table {plan.target.side_name(ERASED)} is gone. Without it, erased rows "
                "could come back. Restore it, or name a new table."
            )
        self._table = plan.target.beside(plan.target.side_name(ERASED))

    def __bool__(self) -> bool:
        return bool(self._rules)

    def without(self, source: Source, rows: Expr) -> Expr:
        """Some of a source's rows, less those of erased keys."""
        for rule in self._rules.values():
            if all(map(source.schema.get, rule["key"])):
                identity = Identity.of(source, {"key": rule["key"], "normalize": rule["normalize"]})
                rows = anti_join(rows, self._table, all_equal([(_hashed(identity, rule, "t"), column(_HASH, "b"))]))
        return rows

    def add(self, identity: Identity, keys: Expr) -> None:
        plan = self._plan
        wanted = {"key": [part.name for part in identity.key], "normalize": sorted(identity.normalize)}
        rule = next((rule for rule in self._rules.values() if rule | wanted == rule), None)
        if rule is None:
            rule = wanted | {"salt": secrets.token_hex(16)}
            plan.state.put(ERASED, rule, str(len(self._rules) + 1))
        hashes = sql("SELECT DISTINCT * FROM $rows AS h", rows=select({_HASH: _hashed(identity, rule)}, keys))
        if self._rules or plan.target.side(ERASED).exists:
            hashes = anti_join(hashes, self._table, all_equal([(column(_HASH, "t"), column(_HASH, "b"))]))
        else:
            natives = {_HASH: plan.engine.dialect.native("VARCHAR")}
            plan.changes.before.append(CreateTable(self._table, natives, private=True))
        plan.changes.rows.append(Insert(self._table, [_HASH], where(plan.materialize(hashes, "hashes"))))


def _hashed(identity: Identity, rule: Document, side: str | None = None) -> Expr:
    """A fingerprint is the same in every release, and for a key that has since widened from a number to text."""
    from onerow.rules.fingerprint.encoding import Encoder

    text = identity.dialect.native("VARCHAR")
    parts = zip(identity.key, identity.key_parts(side), strict=True)
    fields = [(col, part if col.kind is Kind.TEXT else column(col.name, side)) for col, part in parts]
    salt = Column("_onerow_salt", Kind.TEXT, text), cast(rule["salt"], text)
    return Encoder(identity.dialect).digest([*fields, salt])
