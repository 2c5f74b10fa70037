"""The SQL of a dbt model and of its tests.

The plain model is the few lines that a person would write. What it takes for granted, its tests check.
"""

from dataclasses import dataclass

from sqlglot import exp

from onerow.core.errors import InputError, listed
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity
from onerow.rules.relations import over
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, alias, call, column, sql, table

# Placeholders for where dbt puts a table's name.
SOURCE, MODEL = table(f"{HELPER_PREFIX}source"), table(f"{HELPER_PREFIX}model")
_GROUPABLE = frozenset(Kind) - {Kind.JSON, Kind.NESTED, Kind.OTHER}


@dataclass(frozen=True)
class Query:
    comment: str
    tree: Expr


def plain_model(rule: Rule, schema: Schema, kept: Schema) -> Query:
    """Right if no key is blank, and no differing rows tie for a key's first place."""
    keys, best = rule.identity.key_parts(), rule.order.merit()
    columns = [exp.Star()] if len(kept) == len(schema) else kept.refs
    parts = {"columns": columns, "source": SOURCE, "place": over("row_number()", keys, best)}
    match rule.identity.dialect.first_row_idiom:
        case "qualify":
            tree = sql("SELECT $columns FROM $source AS r QUALIFY $place = 1", **parts)
        case "distinct on":
            template = "SELECT DISTINCT ON ($keys) $columns FROM $source ORDER BY $order"
            tree = sql(template, columns=columns, source=SOURCE, keys=keys, order=[*keys, *best])
        case "subquery":  # which cannot leave its helper column out without naming the others
            template = (
                "SELECT $named FROM (SELECT *, $place AS _onerow_place FROM $source) AS r WHERE _onerow_place = 1"
            )
            tree = sql(template, named=kept.refs, **parts)
        case "struct":
            template = "SELECT kept.* FROM (SELECT $row AS kept, $place AS place FROM $source) AS r WHERE place = 1"
            tree = sql(template, row=call("struct", *columns), **parts)
    return Query(purpose(rule), tree)


def purpose(rule: Rule) -> str:
    key, order = [part.name for part in rule.identity.key], rule.order
    if not key:
        return "One copy of each row."
    which = f": the {'last' if order.keep_last else 'first'} by {listed(order.names)}" if order.names else ""
    return f"One row for each {listed(key)}{which}."


def assumptions(rule: Rule, schema: Schema) -> dict[str, Query]:
    """Tests of the source, by name. Each selects the rows that the plain model would get wrong."""
    identity = rule.identity
    blanks = sql("SELECT * FROM $source WHERE $blank", source=SOURCE, blank=identity.is_blank())
    tests = {
        "no_blank_keys": Query("The model would merge rows with a blank key, which may be different things.", blanks)
    }
    if rule.can_tie:
        comment = "Different rows share a key's best place in the order, so the model would pick one by chance."
        tests["no_ties"] = Query(comment, _ties(rule, schema))
    return tests


def uniqueness(identity: Identity, kept: Schema, *, blanks: bool) -> Query:
    """With `blanks`, rows that have a blank key are told apart by their contents."""
    needed = identity.columns + (identity.compared if blanks and identity.blank_keys == "keep" else ())
    if dropped := [col.name for col in needed if col not in kept]:
        raise InputError(
            f"--drop {dropped[0]}: the test needs that column to tell rows apart. Keep it, or also give it to --ignore."
        )
    return Query(
        "No row of the model is a duplicate.", _repeats(_labelled("key", identity.parts(blanks=blanks)), MODEL)
    )


def _ties(rule: Rule, schema: Schema) -> Expr:
    identity = rule.identity
    place = over("rank()", identity.key_parts(), rule.order.merit())
    ranked = sql("SELECT r.*, $place FROM $source AS r", place=alias(place, f"{HELPER_PREFIX}rank"), source=SOURCE)
    values: list[Expr] = [exp.Star()]  # which covers the columns that the table gains later
    keys = _labelled("key", identity.key_parts())
    if len(identity.compared) < len(schema) or any(col.kind not in _GROUPABLE for col in schema):
        values, keys = [*keys, *_labelled("value", identity.contents())], [column(key.alias) for key in keys]
    template = "SELECT DISTINCT $values FROM $ranked AS ranked WHERE $rank = 1"
    return _repeats(keys, sql(template, values=values, ranked=ranked, rank=column(f"{HELPER_PREFIX}rank")))


def _repeats(keys: list[Expr], rows: Expr) -> Expr:
    template = "SELECT $keys, count(*) AS copies FROM $rows AS r GROUP BY $places HAVING count(*) > 1"
    return sql(template, keys=keys, rows=rows, places=range(1, len(keys) + 1))


def _labelled(label: str, values: list[Expr]) -> list[Expr]:
    return [alias(value, f"{label}_{number}") for number, value in enumerate(values, 1)]
