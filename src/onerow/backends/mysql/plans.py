"""Rewrites that make the server sort long text by all its bytes, and join without nested loops."""

from collections.abc import Iterator

from sqlglot import exp

from onerow.backends.mysql.lineage import Lineage
from onerow.backends.mysql.types import collation_of, converted, kind_of, size_of
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, call, cast, column, sources_of, sql

ALL_ROWS = 2**64 - 1  # a LIMIT makes the server copy a subquery's rows, in their order, and index the copy
TOO_LONG = "exp(7654321 *"  # in the error of a statement that needs a higher max_sort_length
PIECE = 1000  # bytes that sort whole under the default max_sort_length
_JOIN_KEY = "_onerow_join_key"


def guard_sort(terms: list[Expr], lineage: Lineage, sort_length: int) -> list[Expr]:
    """The terms of a sort, with one more that fails the statement if the server would compare only part of a text."""
    values = (_value(term) for term in terms if _longest(term, lineage) > sort_length)
    too_long = [sql("4 * $length > $most", length=call("CHAR_LENGTH", value), most=sort_length) for value in values]
    overflow = sql("exp(7654321 * ($too_long IS TRUE))", too_long=any_of(too_long))
    return [*terms, overflow] if too_long else terms


def group_by_sorting(group: exp.Group, lineage: Lineage) -> None:
    """MariaDB takes several times as long to group exact text in a temporary table."""
    natives = [*map(lineage.native, group.expressions)]
    if group.parent and all(natives) and Kind.TEXT in map(kind_of, natives):  # a value of unknown type has no guard
        group.parent.set("operation_modifiers", [exp.var("SQL_BIG_RESULT")])


def split_sort(terms: list[Expr], lineage: Lineage, pieces: int) -> list[Expr]:
    """For a view, which can change no setting: each long text as its first pieces, and then a digest of it all."""
    split = []
    for term in terms:
        is_exact = collation_of(lineage.native(_value(term)) or "") in (None, lineage.flavor.collation)
        if _longest(term, lineage) <= PIECE or not is_exact:  # any other collation is in a user's own query
            split.append(term)
            continue
        whole = cast(_value(term), "longblob")
        parts = [call("SUBSTRING", whole, 1 + PIECE * place, PIECE) for place in range(pieces)]
        template = "CASE WHEN $length > $most THEN $digest ELSE '' END"
        digest = sql(template, length=call("LENGTH", whole), most=PIECE * pieces, digest=call("SHA2", whole, 256))
        order = term.args if isinstance(term, exp.Ordered) else None
        split += [exp.Ordered(**order | {"this": part}) if order else part for part in (*parts, digest)]
    return split


def _value(term: Expr) -> Expr:
    value: Expr = term.this if isinstance(term, exp.Ordered) else term
    return value


def _longest(term: Expr, lineage: Lineage) -> int:
    """The most bytes that a term can take in a sort key, if it is text or binary."""
    value = _value(term)
    while isinstance(value, exp.Collate | exp.Paren):
        value = value.this
    native = lineage.native(value) or lineage.native(_value(term)) or ""
    if kind_of(native) not in (Kind.TEXT, Kind.BINARY) or native.startswith("enum"):
        return 0
    return 4 * sum(size_of(native)) or 2**32


def index_joins(statement: Expr, lineage: Lineage, *, for_session: bool) -> None:
    """Give each join and each correlated subquery an index on its inner side.

    MariaDB compares every pair of rows unless one side of an equality is an indexed column as it is stored.
    """
    sources, where = sources_of(statement), statement.args.get("where")
    is_correlated = isinstance(statement.parent, exp.Exists)
    for inner in sources[0 if is_correlated else 1 :]:
        holder, key = (inner.parent, "on") if inner.parent and inner.parent.args.get("on") else (where, "this")
        if holder is None or not inner.alias or not (pairs := [*_equalities(holder.args[key], inner, lineage)]):
            continue
        is_plain = all(isinstance(side, exp.Column) for pair in pairs for side in pair)
        if is_plain and not for_session and isinstance(statement, exp.Select):  # a person will read it
            continue
        own, others = ([*filter(None, (_indexed(pair[side], lineage) for pair in pairs))] for side in (0, 1))
        added = [*filter(None, (_probe(*sides, lineage) for pair in pairs for sides in (pair, pair[::-1])))]
        served = others if isinstance(statement, exp.Update | exp.Delete) else own
        if not _narrow(served, len(pairs), lineage) and _spell_out_stars(statement, inner, lineage):
            added += _index(inner, pairs, lineage)
        holder.set(key, all_of([*added, holder.args[key]]))


def _equalities(condition: Expr, inner: Expr, lineage: Lineage) -> Iterator[tuple[Expr, Expr]]:
    """Pairs of a value of the inner side and one of the others, which are of one family and must be equal."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        yield from _equalities(condition.left, inner, lineage)
        yield from _equalities(condition.right, inner, lineage)
    elif isinstance(condition, exp.EQ | exp.NullSafeEQ) and not condition.find(exp.Select):
        names, sides = dict(lineage.outputs(inner)), (condition.left, condition.right)
        places = [
            {col.table == inner.alias if col.table else col.name in names for col in side.find_all(exp.Column)}
            for side in sides
        ]
        families = {_family(side, lineage) for side in sides}
        if places in ([{True}, {False}], [{False}, {True}]) and len(families) == 1 and None not in families:
            yield sides if places[0] == {True} else sides[::-1]


def _family(value: Expr, lineage: Lineage) -> str | None:
    """A type in which equal values have equal bytes."""
    kind = kind_of(lineage.native(value))
    if kind in (*NUMBERS, Kind.BOOLEAN):
        return "double"
    if kind is Kind.TEXT:  # under another collation, unequal bytes may be equal
        collations = (part.expression.name for part in (value.parent or value).find_all(exp.Collate))
        return "longblob" if "C" in collations else None
    return "datetime(6)" if kind in MOMENTS else {Kind.BINARY: "longblob", Kind.UUID: "longblob"}.get(kind)


def _indexed(side: Expr, lineage: Lineage) -> Expr | None:
    """The stored column that a side of an equality is, apart from its collation, if an index has it."""
    col: Expr = side.unnest()
    col = col.this if isinstance(col, exp.Collate) else col
    return col if isinstance(col, exp.Column) and lineage.trace(col).indexes else None


def _probe(side: Expr, other: Expr, lineage: Lineage) -> Expr | None:
    """An index on text serves only its own collation. Exactly equal texts are equal in that too."""
    if (col := _indexed(side, lineage)) and (collation := collation_of(lineage.native(col) or "")):
        equality = exp.EQ if isinstance(side.parent, exp.EQ) else exp.NullSafeEQ
        return equality(this=col.copy(), expression=converted(other, collation))
    return None


def _narrow(columns: list[Expr], compared: int, lineage: Lineage) -> bool:
    """Whether an index on these columns finds few rows: it is unique, or it has all that is compared."""
    parts = {part for col in columns for part in lineage.trace(col).indexes}
    places = {(part.name, part.place) for part in parts}
    whole = (last for last in parts if last.ends_unique_key or last.place == compared)
    return any(all((last.name, place) in places for place in range(1, last.place)) for last in whole)


def _spell_out_stars(statement: Expr, inner: Expr, lineage: Lineage) -> bool:
    """So that they do not show a column that is added to the relation. False if they cannot be."""
    for star in [value for value in statement.expressions if value.is_star]:
        if star.text("table") == inner.alias and (outputs := lineage.outputs(inner)):
            star.replace([column(name, inner.alias) for name, _ in outputs])
        elif star.text("table") in ("", inner.alias):
            return False
    return True


def _index(inner: Expr, pairs: list[tuple[Expr, Expr]], lineage: Lineage) -> list[Expr]:
    """Put an indexed copy in the relation's place. Returns any condition that is needed to use the index."""
    keys: list[Expr] = []
    conditions: list[Expr] = []
    if not all(isinstance(own, exp.Column) and _family(own, lineage) != "longblob" for own, _ in pairs):
        own, other = (
            call("CRC32", call("CONCAT_WS", ",", *(cast(value, _family(value, lineage) or "") for value in side)))
            for side in zip(*pairs, strict=True)
        )
        keys.append(alias(own, key := f"{_JOIN_KEY}_{inner.alias}"))
        conditions.append(column(key, inner.alias).eq(other))
    copy = exp.Subquery(alias=inner.args["alias"].copy())
    inner.replace(copy)
    copy.set("this", exp.Select(expressions=[exp.Star(), *keys]).from_(inner, copy=False).limit(ALL_ROWS, copy=False))
    return conditions
