"""The keys that `erase` removed, kept as salted hashes so that their rows are suppressed if they arrive again."""

import secrets
from collections.abc import Mapping, Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import ERASED, Document
from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.io.types.conversion import converted
from onerow.io.types.errors import MisfitError
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, anti_join, select, where
from onerow.sqlgen.changes import CreateTable, Insert
from onerow.sqlgen.schema import Column, Kind, Schema, folded
from onerow.sqlgen.trees import POSITION, Expr, cast, column, sql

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

    def among(self, rows: Sequence[Mapping[str, str | None]]) -> set[int]:
        """The indexes of the rows that have an erased key, among rows of texts that could not be staged."""
        found: set[int] = set()
        if not (rows and self._rules):
            return found
        erased = {digest for (digest,) in self._plan.engine.fetch(select([column(_HASH)], self._table))}
        for rule in self._rules.values():
            texts = self._key_texts(rows, rule["key"])
            for source in (texts, self._as_stored(texts)):
                identity = Identity.of(source, {"key": rule["key"], "normalize": rule["normalize"]})
                hashes = source.engine.fetch(select([column(POSITION), _hashed(identity, rule)], source.rows()))
                found |= {index for index, digest in hashes if digest in erased}
        return found

    def _key_texts(self, rows: Sequence[Mapping[str, str | None]], key: Sequence[str]) -> Source:
        import pyarrow as pa

        session = self._plan.target.session
        rows = [{folded(name): text for name, text in row.items()} for row in rows]
        texts = {name: pa.array([row.get(folded(name)) for row in rows], pa.string()) for name in key}
        staged = session.local.stage(pa.table(texts | {POSITION: range(len(rows))}).to_reader())
        schema = Schema((Column(name, Kind.TEXT, "VARCHAR", untyped=True) for name in key), "the rejected rows")
        return Source(session, session.local, schema, staged, ordered=True)

    def _as_stored(self, keys: Source) -> Source:
        """The keys that fit the target's types, in those: a time or a UUID can be written in several ways."""
        target = self._plan.target
        for col in keys.schema:
            stored = target.schema.get(col.name)
            native = (stored and self._plan.engine.dialect.common(stored)) or "VARCHAR"
            try:
                conversion = converted(keys, col, native)
            except MisfitError as error:
                if error.misfits is None:
                    raise
                fits = sql("CASE WHEN $misfit THEN FALSE ELSE TRUE END", misfit=error.misfits.condition)
                return self._as_stored(keys.part(where(keys.rows(), fits)))
            values = {conversion.column if old == col else old: None for old in keys.schema}
            keys = keys.with_values(values | {conversion.column: conversion.value})
        return keys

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
