"""Which rows are kept under a dedupe rule, as one query for any engine. Every ranking strategy rests on this."""

import typing
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlglot import exp

from onerow.core.errors import InputError
from onerow.core.options import Names, duration
from onerow.rules.batches import Batches, window_value
from onerow.rules.identity import ROW, TEXTUAL, Identity, IdentityOptions, Order, directions
from onerow.rules.relations import negated, over, running, select, with_columns
from onerow.rules.source import SourceFacts
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, alias, call, cast, column, count_if, sorted_by, sql

KEPT = "_onerow_kept"
TIE = "_onerow_tie"  # true on one row of each identity whose best rows differ
BLANK = "_onerow_blank"
RUN = "_onerow_run"  # with --within, the number of a row's run among those of its identity
_STARTS = "_onerow_starts_run"


class RuleOptions(IdentityOptions, total=False):
    or_key: Names
    window: Names
    within: str | timedelta


@dataclass(frozen=True)
class Within:
    """--within: an identity's rows form runs, in which each follows the one before it by at most the gap."""

    column: Column
    time: Expr
    finer: tuple[Expr, ...]  # the digits after the microseconds, if the time is text that has them
    gap: tuple[Expr | int, ...]  # amounts that add up to it, each small enough for any engine's INTERVAL

    @classmethod
    def of(cls, source: SourceFacts, options: RuleOptions) -> "Within":
        gap, dialect = duration(options["within"], "--within"), source.dialect
        if options.keys() & {"batch_col", "window"}:
            raise InputError("--within keeps single rows, and --batch-col and --window whole batches. Drop one.")
        order_by = directions(source.schema, options.get("order_by"))
        if not order_by:
            raise InputError("--within needs --order-by, with the column that holds each row's time.")
        name, _ = order_by[0]
        col = source.schema.get(name)
        is_text = col and col.kind in TEXTUAL and not dialect.has_own_order(col)
        parsed = source.formats.moment(col, "--within") if col and is_text else None
        if col is None or not (parsed or col.kind in MOMENTS):
            raise InputError(
                f"{source.label}: --within needs dates or times in the first --order-by column, and {name} has none. "
                "Put the time first, or describe its text with --date-format."
            )
        if col in source.schema.pick(options.get("key"), "--key"):
            raise InputError(f"--within: {name} is in --key, so a key's rows all have one time. Take it out of --key.")
        if col.native.endswith("_NS"):  # DuckDB would drop the nanoseconds to add an interval
            nanoseconds = gap // timedelta(microseconds=1) * 1000
            return cls(col, cast(call("epoch_ns", col.ref), "HUGEINT"), (), (nanoseconds,))
        time = parsed or col.ref
        if col.kind is Kind.INSTANT:  # in a session's own zone, a day may have 23 hours
            time = dialect.in_utc(time)
        elif col.kind is Kind.DATE:
            time = cast(time, dialect.native("TIMESTAMP"))
        amounts = {"DAY": gap.days, "SECOND": gap.seconds, "MICROSECOND": gap.microseconds}
        intervals = tuple(sql(f"INTERVAL '{amount}' {unit}") for unit, amount in amounts.items() if amount)
        return cls(col, time, tuple(source.formats.sort_values(col)[1:]), intervals)

    def numbered(self, rows: Expr, keys: list[Expr], tiebreak: list[Expr]) -> Expr:
        """`rows` with RUN. A row with no time follows nothing, and so is a run by itself."""
        # SQLGlot cannot write a running sum for BigQuery unless NULL sorts lowest.
        by_time = [exp.Ordered(this=value.copy(), nulls_first=True) for value in (self.time, *self.finer)]
        limit = over("lag($time)", keys, by_time, time=self.time)
        for amount in self.gap:
            limit = sql("$limit + $amount", limit=limit, amount=amount)
        follows = sql("$time <= $limit", time=self.time, limit=limit)
        for digits in self.finer:
            template = "$time < $limit OR ($time = $limit AND $digits <= $before)"
            before = over("lag($digits)", keys, by_time, digits=digits)
            follows = sql(template, time=self.time, limit=limit, digits=digits, before=before)
        rows = with_columns(rows, {_STARTS: sql("CASE WHEN $follows THEN 0 ELSE 1 END", follows=follows)})
        # Of rows with one time, the one that starts the run is counted first. `tiebreak` gives those
        # with no time the same numbers whenever the query is read.
        then = [sorted_by(value, descending=True) for value in (column(_STARTS), *tiebreak)]
        return with_columns(rows, {RUN: running("sum($starts)", keys, [*by_time, *then], starts=column(_STARTS))})


@dataclass(frozen=True)
class Rule:
    """One row of each identity, or of each run, is kept. With --batch-col, one batch's rows of each are."""

    identity: Identity
    order: Order
    batches: Batches | None = None
    window: tuple[Column, ...] = ()
    window_values: tuple[Expr, ...] = ()
    scope: tuple[Expr, ...] = ()  # rows compete only where these are equal too
    within: Within | None = None

    @classmethod
    def of(cls, source: SourceFacts, options: IdentityOptions, window: Names | None = None) -> "Rule":
        identity, order = Identity.of(source, options), Order.of(source, options)
        more = typing.cast(RuleOptions, options)
        if "within" in more and identity.blank_keys != "merge":
            # On a busy site, two guests with no customer id do buy the same thing seconds apart.
            identity = replace(identity, needs_every_part=True)
        if or_keys := more.get("or_key"):
            each = [or_keys] if isinstance(or_keys, str) else or_keys
            identity = identity.with_or_keys([source.schema.pick(names, "--or-key") for names in each])
        if "within" in more:
            within = Within.of(source, more)
            if not identity.key:  # the time is what may differ
                identity = replace(identity, compared=tuple(col for col in identity.compared if col != within.column))
            if not identity.columns:
                raise InputError(f"{source.label}: no column but the time is left to compare. Ignore fewer.")
            return cls(identity, order, within=within)
        batches = Batches.of(source, options["batch_col"]) if "batch_col" in options else None
        columns = source.schema.pick(window, "--window")
        if columns:
            if batches is None:
                raise InputError("--window needs --batch-col, the column that tells batches apart, or :file.")
            if identity.key:
                raise InputError(
                    "--window keeps whole batches, so it takes no --key. Drop --key; to treat each "
                    "account separately, list that column too, as in --window account,date."
                )
            if not order.terms:
                batches.require_dated(source.label)
        return cls(identity, order, batches, columns, tuple(window_value(source, col) for col in columns))

    @property
    def can_tie(self) -> bool:
        identity = self.identity
        loose = identity.normalize or identity.links or identity.blank_keys == "merge"
        rows_can_differ = bool(loose or set(identity.compared) - set(identity.columns))
        return rows_can_differ and self.batches is None and ROW not in (name[:4] for name in self.order.names)

    def keys(self, *, blanks: bool = True) -> list[Expr]:
        """Values that are equal for the rows which may compete, whatever their times."""
        return [*self.scope, *(self.window_values or self.identity.parts(blanks=blanks))]

    def groups(self, *, blanks: bool = True) -> list[Expr]:
        """Values of `prepared` rows that are equal for the rows which compete with each other."""
        return [*self.keys(blanks=blanks), *([column(RUN)] if self.within else [])]

    def prepared(self, rows: Expr, *, blanks: bool = True) -> Expr:
        """`rows`, which hold every row of each of their keys, with any column that `groups` needs."""
        if self.within is None:
            return rows
        return self.within.numbered(rows, self.keys(blanks=blanks), [term.value for term in self.order.tiebreak])


def classify(
    rows: Expr, rule: Rule, carried: list[Expr], *, blanks: bool = True, ties: bool = True, prepared: bool = False
) -> Expr:
    """The `carried` columns of `rows`, with KEPT, TIE and BLANK.

    Pass `blanks=False` where no key is blank, and `ties=False` where TIE is not needed: both read fewer columns.
    `carried` may use `rule.groups`. Pass `prepared=True` if the rows have been through `rule.prepared` already.
    """
    rows = rows if prepared else rule.prepared(rows, blanks=blanks)
    groups = rule.groups(blanks=blanks)
    outcome = [alias(rule.identity.is_blank() if blanks else False, BLANK)]
    outcome.append(alias(_is_tie(rule, groups) if ties and rule.can_tie else False, TIE))
    if rule.batches is None:
        kept = sql("$place = 1", place=over("row_number()", groups, rule.order.ranking()))
    else:
        rows, kept = _by_batch(rows, rule, rule.batches, groups)
    return select([*carried, alias(kept, KEPT), *outcome], rows)


def with_outcome(classified: Expr, columns: list[Expr], *, kept: bool) -> Expr:
    wanted = column(KEPT) if kept else negated(column(KEPT))
    return sql("SELECT $columns FROM $rows AS c WHERE $wanted", columns=columns, rows=classified, wanted=wanted)


def tally(classified: Expr) -> Expr:
    """Rows in, rows kept, identities with a tie, and rows with a blank key."""
    counts = [count_if(column(flag)) for flag in (KEPT, TIE, BLANK)]
    return sql("SELECT count(*), $counts FROM $rows AS c", counts=counts, rows=classified)


def _is_tie(rule: Rule, groups: list[Expr]) -> Expr:
    # A variant is a set of equal rows. This marks the first row of the second variant, if it ranks as high as the best.
    merit = rule.order.merit()
    variants = merit + [sorted_by(value, descending=rule.order.keep_last) for value in rule.identity.contents()]
    template = """dense_rank() OVER (PARTITION BY $groups ORDER BY $variants) = 2
        AND row_number() OVER (PARTITION BY $groups ORDER BY $variants)
            = rank() OVER (PARTITION BY $groups ORDER BY $variants)"""
    if merit:
        template += " AND rank() OVER (PARTITION BY $groups ORDER BY $merit) = 1"
    return sql(template, groups=groups, variants=variants, merit=merit)


def _by_batch(rows: Expr, rule: Rule, batches: Batches, groups: list[Expr]) -> tuple[Expr, Expr]:
    """Keep a group's rows from one batch: the best by --order-by, else the one with most copies, else the latest."""
    if not batches.parts:
        return rows, sql("TRUE")
    parts = list(batches.parts)
    recency = {f"_onerow_recency_{index}": value for index, value in enumerate(batches.recency)}
    rows = with_columns(rows, {"_onerow_copies": over("count(*)", groups + parts), **recency})
    most_copies = [] if rule.window else [sorted_by(column("_onerow_copies"), descending=True)]
    latest = [sorted_by(column(name), descending=rule.order.keep_last) for name in recency]
    best = running("first_value($part)", groups, rule.order.merit() + most_copies + latest, part=parts[0])
    return rows, rule.identity.dialect.same(parts[0], best)
