"""The merge that a `dedupe` asks for, checked against the rows."""

from onerow.backends.duckdb.dialect import bounds_of, kind_of
from onerow.commands.dedupe.request import DedupeOptions
from onerow.core.errors import InputError
from onerow.ranking.result import Ranking
from onerow.rules.combining import Sum
from onerow.rules.survivorship import Merge
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import sql


def merge_of(ranking: Ranking, options: DedupeOptions) -> Merge:
    merge = Merge.of(ranking.source, ranking.rule, options.get("fill"), options.get("collect"), options.get("combine"))
    for combined in merge.combine:
        if isinstance(combined, Sum):
            _require_fitting(ranking, combined)
    return merge


def _require_fitting(ranking: Ranking, summed: Sum) -> None:
    """Some engines would wrap such a sum around, and a dry run would not meet it at all."""
    source, rule, col = ranking.source, ranking.rule, summed.column
    native = source.dialect.common(col)
    if native is None or kind_of(native) not in (Kind.INTEGER, Kind.DECIMAL):
        return
    sums = sql(
        "SELECT sum($number) AS total FROM $rows AS r GROUP BY $groups HAVING count($number) > 1",
        number=summed.number,
        rows=rule.prepared(ranking.candidates, blanks=ranking.blanks),
        groups=rule.groups(blanks=ranking.blanks),
    )
    below, above = bounds_of(native)
    for total in source.engine.one(sql("SELECT min(total), max(total) FROM $sums AS s", sums=sums)):
        if total is not None and not below < total < above:
            raise InputError(
                f"{source.label}: --combine gives {col.name} a sum of {total}, which {native} cannot hold. "
                "Give the column a wider type, in the table or with --types."
            )
