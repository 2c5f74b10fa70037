"""A plain dedupe to a folder on a cluster: one scan, one shuffle and one sort, counted as the rows are written."""

from dataclasses import replace

from onerow.deduping.outcome import reported, undecided
from onerow.deduping.request import DedupeOptions, DedupeResult
from onerow.destinations import open_destination
from onerow.engines.spark_files import ClusterFolder
from onerow.ops.classify import BLANK, Rule
from onerow.sources import Source
from onerow.trees import Expr, alias, all_of, call, column, count_if, sql

_NEED_MORE_PASSES = ("removed", "map", "fill", "collect", "batch_col", "window", "dry_run", "sql")
_CONTENTS, _LOW, _HIGH = (column(f"_onerow_{name}") for name in ("contents", "low", "high"))


def _ranked(rows: Expr, rule: Rule) -> tuple[Expr, Expr, list[Expr]]:
    """The rows with what one frame of one window says of each; whether a row is kept; and the counts to report.

    Spark pays again for each frame, and copies every row for each projection, so the flags are left as expressions.
    A hash of the contents tells a tie, which is good enough for a count.
    """
    identity, order = rule.identity, rule.order
    groups, blank = rule.groups(), column(BLANK)
    mark = sql("TRUE")
    if len(groups) > len(identity.columns):  # one value for what tells blank keys apart: even a NULL takes eight bytes
        groups, mark = [*groups[: len(identity.columns)], blank], call("struct", *identity.contents())

    def of_better_rows(function: str, value: Expr, name: str) -> Expr:
        frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        template = f"{function}($value) OVER (PARTITION BY $groups ORDER BY $best {frame})"
        return alias(sql(template, value=value, groups=groups, best=order.ranking()), name)

    of_better, tie = [of_better_rows("min", _CONTENTS, _LOW.name)], sql("FALSE")
    if rule.can_tie:  # on the first row that differs from all before it
        best = {f"_onerow_best_{index}": term.value for index, term in enumerate(order.terms)}
        of_better += [of_better_rows("max", _CONTENTS, _HIGH.name)]
        of_better += [of_better_rows("first_value", value, name) for name, value in best.items()]
        differs = sql("$low = $high AND $own <> $low", low=_LOW, high=_HIGH, own=_CONTENTS)
        tie = all_of([differs, *(identity.dialect.same(value, column(name)) for name, value in best.items())])
    # The hash passes over NULL. `sortable` marks those within a value, and the hash marks all values but its last.
    contents = [*(identity.dialect.sortable(part.ref, part) for part in identity.compared), sql("TRUE")]
    ranked = sql(
        "SELECT *, $of_better FROM (SELECT *, $hashed, $marked FROM $rows AS r) AS r",
        of_better=of_better,
        hashed=alias(identity.dialect.hashed(contents) if rule.can_tie else 0, _CONTENTS.name),
        marked=alias(sql("CASE WHEN $blank THEN $mark END", blank=identity.is_blank(), mark=mark), BLANK),
        rows=rows,
    )
    kept = sql("$low IS NULL", low=_LOW)
    return ranked, kept, [sql("count(*)"), count_if(kept), count_if(tie), call("count", blank)]


def in_one_pass(source: Source, options: DedupeOptions) -> DedupeResult | None:
    """None where the rows are needed twice, or where a count could refuse the run, which must then write nothing."""
    if "output" not in options or any(map(options.get, _NEED_MORE_PASSES)):
        return None
    folder = open_destination(options["output"], source, options)
    if not isinstance(folder, ClusterFolder) or folder.engine is not source.engine:
        return None
    outcome = undecided(source, options)
    identity, order = outcome.rule.identity, outcome.rule.order
    if identity.blank_keys == "error" or (outcome.rule.can_tie and (order.refuse_ties or not order.terms)):
        return None
    source.session.step("Writing")
    engine, (ranked, is_kept, totals) = folder.engine, _ranked(source.rows(), outcome.rule)
    engine.size_shuffles_for(engine.size_of(source.relation))
    observed, counts = engine.observed(engine.frame(ranked), sql("SELECT $t FROM $rows AS r", t=totals, rows=ranked))
    values = folder.query(replace(outcome.kept, key=identity.key)).expressions
    with engine.translated():
        folder.frame = observed.where(engine.dialect.render(is_kept)).selectExpr(*map(engine.dialect.render, values))
    folder.publish()
    rows_in, kept, ties, blank_keys = counts()
    result = reported(replace(outcome, counts=(kept, rows_in - kept, ties, blank_keys)), options)
    result.output = folder.label
    return result
