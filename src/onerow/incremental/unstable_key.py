"""Notices a key that is new in every load, and so lets every duplicate in."""

import re
from dataclasses import replace

from onerow.core.errors import listed
from onerow.incremental.job import Job
from onerow.rules.timeline import Matcher
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr, sql

_SAMPLE_ROWS = 1000
_PER_EVENT_NAME = r"(?i)time|stamp|(^|_)(at|ts|on)$|login|sync|load|extract|export"


def warn_of_unstable_key(job: Job, inserted: Expr) -> None:
    """Call when no row of the batch matched. Only a key that looks like a time is worth a scan of the target."""
    identity, engine = job.identity, job.plan.engine
    times = [
        part
        for part in identity.key
        if part.kind in (Kind.TIMESTAMP, Kind.INSTANT) or re.search(_PER_EVENT_NAME, part.name)
    ]
    stored = {col.name for col in job.plan.target.schema}
    left_out = {part.name for part in times} | {name.removesuffix(":desc") for name in job.order.names}
    rest = tuple(col for col in identity.compared if col.name in stored - left_out)
    if not (times and rest):
        return
    others = Matcher(replace(identity, key=(), compared=rest), blanks=False)
    sample = job.plan.materialize(
        sql("SELECT * FROM $rows AS n LIMIT $most", rows=inserted, most=_SAMPLE_ROWS), "sample"
    )
    template = "SELECT 1 FROM $sample AS b WHERE EXISTS (SELECT 1 FROM $stored AS t WHERE $same)"
    known = engine.count(
        sql(template, sample=sample, stored=job.batch.stored(job.plan.target), same=others.joins("b", "t"))
    )
    if 2 * known > engine.count(sample):
        job.batch.source.session.warn(
            "No key matched a stored row, yet most rows equal a stored one apart from "
            f"{listed(p.name for p in times)}. "
            "If that is a timestamp rather than an identity, take it out of --key (with --rekey) and order by it."
        )
