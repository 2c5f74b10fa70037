"""Which rows are kept under a dedupe rule, as one query for any engine. Every ranking strategy rests on this."""

from dataclasses import dataclass

from onerow.core.errors import InputError
from onerow.core.options import Names
from onerow.rules.batches import Batches, window_value
from onerow.rules.identity import ROW, Identity, IdentityOptions, Order
from onerow.rules.relations import negated, over, running, select, with_columns
from onerow.rules.source import SourceFacts
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, column, count_if, sorted_by, sql

KEPT = "_onerow_kept"
TIE = "_onerow_tie"  # true on one row of each identity whose best rows differ
BLANK = "_onerow_blank"


class RuleOptions(IdentityOptions, total=False):
    window: Names


@dataclass(frozen=True)
class Rule:
    """One row of each identity is kept. With --batch-col, one batch's rows of each identity or window are."""

    identity: Identity
    order: Order
    batches: Batches | None = None
    window: tuple[Column, ...] = ()
    window_values: tuple[Expr, ...] = ()
    within: tuple[Expr, ...] = ()  # rows compete only where these are equal too

    @classmethod
    def of(cls, source: SourceFacts, options: IdentityOptions, window: Names | None = None) -> "Rule":
        identity, order = Identity.of(source, options), Order.of(source, options)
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
        loose = identity.normalize or identity.blank_keys == "merge"
        rows_can_differ = bool(loose or set(identity.compared) - set(identity.columns))
        return rows_can_differ and self.batches is None and ROW not in (name[:4] for name in self.order.names)

    def groups(self, *, blanks: bool = True) -> list[Expr]:
        """Values that are equal for the rows which compete with each other."""
        return [*self.within, *(self.window_values or self.identity.parts(blanks=blanks))]


def classify(rows: Expr, rule: Rule, carried: list[Expr], *, blanks: bool = True, ties: bool = True) -> Expr:
    """The `carried` columns of `rows`, with KEPT, TIE and BLANK.

    Pass `blanks=False` where no key is blank, and `ties=False` where TIE is not needed: both read fewer columns.
    """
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
