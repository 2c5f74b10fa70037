"""Notices a key that is new in every load, and so lets every duplicate in."""

import re
from dataclasses import replace

from onerow.core.errors import listed
from onerow.incremental.batch_load import BatchLoad
from onerow.rules.relations import semi_join
from onerow.rules.timeline import Matcher
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr, sql

_SAMPLE_ROWS = 1000
_PER_EVENT_NAME = r"(?i)time|stamp|(^|_)(at|ts|on)$|login|sync|load|extract|export"


def warn_of_unstable_key(load: BatchLoad, inserted: Expr) -> None:
    """Call when no row of the batch matched. Only a key that looks like a time is worth a scan of the target."""
    identity, engine = load.identity, load.engine
    times = [
        part
        for part in identity.key
        if part.kind in (Kind.TIMESTAMP, Kind.INSTANT) or re.search(_PER_EVENT_NAME, part.name)
    ]
    stored = {col.name for col in load.target.schema}
    left_out = {part.name for part in times} | {name.removesuffix(":desc") for name in load.order.names}
    rest = tuple(col for col in identity.compared if col.name in stored - left_out)
    if not (times and rest):
        return
    others = Matcher(replace(identity, key=(), compared=rest), blanks=False)
    sample = sql("SELECT * FROM $rows AS n LIMIT $most", rows=inserted, most=_SAMPLE_ROWS)
    sample = load.plan.materialize(sample, "sample")
    known = engine.count(semi_join(sample, load.batch.stored(load.target), others.joins("t", "b")))
    if 2 * known > engine.count(sample):
        load.source.session.warn(
            "No key matched a stored row, yet most rows equal a stored one apart from "
            f"{listed(p.name for p in times)}. "
            "If that is a timestamp rather than an identity, take it out of --key (with --rekey) and order by it."
        )
