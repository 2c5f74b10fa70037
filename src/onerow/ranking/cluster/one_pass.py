"""A dedupe on a cluster in one scan, one shuffle and one sort: straight into a folder, or into a copy."""

from dataclasses import replace

from onerow.backends.spark.client import SparkEngine
from onerow.commands.dedupe.outcome import Outcome, reported, undecided
from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.io.cluster.files import ClusterFolder, ClusterFrame
from onerow.io.destinations.base import open_destination
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.rules.classify import BLANK, KEPT, TIE, Rule, tally, with_outcome
from onerow.rules.identity import TEXTUAL, directions
from onerow.sqlgen.trees import Expr, alias, all_of, call, column, count_if, sql

_NEED_MORE_PASSES = ("removed", "map", "fill", "collect", "batch_col", "window", "dry_run", "sql")
_CONTENTS, _LOW, _HIGH = (column(f"_onerow_{name}") for name in ("contents", "low", "high"))


def _ranked(rows: Expr, rule: Rule) -> tuple[Expr, dict[str, Expr]]:
    """The rows with what one frame of one window says of each; and from that, the flags that `classify` gives.

    Spark pays again for each frame, and copies every row for each projection, so the flags are left as expressions.
    A hash of the contents tells a tie, which is good enough for a count, though not for a refusal.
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
    told = call("struct", *identity.contents()) if _ties_refuse(rule) else identity.dialect.hashed(contents)
    ranked = sql(
        "SELECT *, $of_better FROM (SELECT *, $hashed, $marked FROM $rows AS r) AS r",
        of_better=of_better,
        hashed=alias(told if rule.can_tie else 0, _CONTENTS.name),
        marked=alias(sql("CASE WHEN $blank THEN $mark END", blank=identity.is_blank(), mark=mark), BLANK),
        rows=rows,
    )
    return ranked, {KEPT: sql("$low IS NULL", low=_LOW), TIE: tie, BLANK: sql("$blank IS NOT NULL", blank=blank)}


def _ties_refuse(rule: Rule) -> bool:
    return rule.can_tie and rule.order.forbids_ties(by_position=False)


def in_one_pass(source: Source, options: DedupeOptions) -> DedupeResult | None:
    """None where the rows are needed twice, or where a count could refuse the run, which must then write nothing."""
    if not options.keys() >= {"engine", "output"} or source.is_frame or any(map(options.get, _NEED_MORE_PASSES)):
        return None
    folder = open_destination(options["output"], source, options)
    if not isinstance(folder, ClusterFolder) or folder.engine is not source.engine:
        return None
    outcome = undecided(source, options)
    identity = outcome.rule.identity
    if identity.blank_keys == "error" or _ties_refuse(outcome.rule):
        return None
    source.session.step("Writing")
    engine, (ranked, flags) = folder.engine, _ranked(source.rows(), outcome.rule)
    totals = [sql("count(*)"), *map(count_if, flags.values())]
    engine.size_shuffles_for(engine.size_of(source.relation))
    observed, counts = engine.observed(engine.frame(ranked), sql("SELECT $t FROM $rows AS r", t=totals, rows=ranked))
    values = folder.query(replace(outcome.kept, key=identity.key)).expressions
    with engine.translated():
        standing = observed.where(engine.dialect.render(flags[KEPT]))
        folder.frame = standing.selectExpr(*map(engine.dialect.render, values))
    folder.publish()
    rows_in, kept, ties, blank_keys = counts()
    result = reported(replace(outcome, counts=(kept, rows_in - kept, ties, blank_keys)), options)
    result.output = folder.label
    return result


def by_ranked_copy(source: Source, options: DedupeOptions) -> Outcome | None:
    """For rows that must be copied anyway, which are ranked on their way. None where the options need another plan."""
    if options.keys() & {"batch_col", "sql"}:
        return None
    engine = source.engine
    assert isinstance(engine, SparkEngine)
    engine.size_shuffles_for(engine.size_of(source.relation))
    ordering = (source.schema.get(name) for name, _ in directions(source.schema, options.get("order_by")))
    if any(found and found.kind in TEXTUAL for found in ordering):  # whose notation is first proved on every row
        source.materialize()
    outcome = undecided(source, options)
    source.session.step("Finding duplicates")
    rule, (ranked, flags) = outcome.rule, _ranked(source.rows(), outcome.rule)
    columns: list[Expr] = [*source.schema.refs]
    flagged = [alias(value, name) for name, value in flags.items()]
    copy = engine.materialize(
        sql("SELECT $columns, $flagged FROM $rows AS r", columns=columns, flagged=flagged, rows=ranked)
    )
    rows = sql("SELECT $columns FROM $copy AS c", columns=columns, copy=copy)
    if isinstance(source, ClusterFrame):  # so that no warning or error computes it again
        source.settle_as(rows)
    rows_in, rows_out, ties, blank_keys = engine.one(tally(copy))
    if blank_keys and rule.identity.blank_keys == "error":
        evidence.count_blank_keys(source.part(rows), rule.identity)
    kept = replace(outcome.kept, relation=with_outcome(copy, columns, kept=True), key=rule.identity.key)
    lost = replace(kept, relation=with_outcome(copy, columns, kept=False), schema=source.schema)
    return Outcome(rule, kept, lost, rows, copy, (rows_out, rows_in - rows_out, ties, blank_keys))
