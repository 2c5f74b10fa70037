"""A log of plain rows, from any source, as the change relation."""

from collections.abc import Iterator

from onerow.commands.cdc.changes import (
    ARRIVAL,
    MOVED,
    OPERATION,
    PUT,
    SKIP,
    TRUNCATE,
    Changes,
    Rejected,
    Request,
    first_of,
    left_out,
    position_names,
    unreadable,
)
from onerow.commands.cdc.formats.envelope import lsn_number
from onerow.commands.cdc.formats.presets import PRESETS, Preset
from onerow.core.errors import InputError
from onerow.io.files.json.scan import RECORD
from onerow.io.sources import Source
from onerow.rules.timeline import TIME
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import FILE, POSITION, Expr, Part, alias, all_of, call, cast, column, count_if, sql, struct

_LOWEST = -(2**63) + 1  # what a NULL is ordered as
_HEXADECIMAL_LSN = "[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}"
_MONTH = r"(0?[1-9]|1[0-2])/(19|20)\d\d"


def tabular_changes(opened: Source, request: Request) -> Changes:
    source = _embedded(opened)
    preset, engine = PRESETS[request.format](source, request), source.engine
    if not (preset.order or opened.ordered):
        raise InputError(f"{source.label}: a table's rows have no order. Name the log's position with --order-by.")
    key = source.schema.pick(request.key, "--key")
    schema = source.schema.without(left_out(source.schema, request, *preset.metadata))
    terms = [term for found in preset.order for term in _terms(source, found)]
    parts = [cast(call("coalesce", flag, False), "BIGINT") for flag in preset.before]
    parts += [part for _, numbers in terms for part in numbers]
    parts += [cast(flag, "BIGINT") for flag in preset.after] if terms else [cast(None, "BIGINT")]
    time, bound = _time(source, preset) if request.history else (cast(None, "TIMESTAMP"), "TIMESTAMP")
    is_put = sql("$operation = $put", operation=preset.operation, put=PUT)
    flags = _flags(source, [col for col in schema if col not in key])
    helpers = {
        OPERATION: cast(preset.operation, "TINYINT"),
        TIME: time,
        ARRIVAL: column(POSITION),
        MOVED: sql("FALSE"),
        **dict(zip(position_names(len(parts)), parts, strict=True)),
        **{f"_onerow_gives_{index}": flag for index, flag in enumerate(flags.values())},
    }
    values = [
        col.ref if col in key else alias(first_of([(is_put, col.ref)]), col.name)  # a delete's are of no use
        for col in schema
    ]
    fault = cast(first_of(list(_faults(preset, key, time if request.history else None))), "VARCHAR")
    rejected = _rejected(source, fault, request)
    template = "SELECT $values FROM $rows AS r WHERE $fault IS NULL AND $operation <> $skip"
    values += map(alias, helpers.values(), helpers)
    query = sql(template, values=values, rows=source.rows(), fault=fault, operation=preset.operation, skip=SKIP)
    rows = engine.materialize(query, "changes")
    given = {name: column(f"_onerow_gives_{index}") for index, name in enumerate(flags)}
    tests = [sql("$op = $put AND NOT $gives", op=column(OPERATION), put=PUT, gives=gives) for gives in given.values()]
    usable, *omissions = engine.one(sql("SELECT count(*), $n FROM $rows", n=[*map(count_if, tests)], rows=rows))
    events = engine.count(source.rows())
    return Changes(
        relation=rows,
        schema=schema,
        key=key,
        width=len(parts),
        scheme="order by " + ", ".join(meaning for meaning, _ in terms) if terms else "arrival",
        positioned=bool(terms),
        events=events,
        skipped=events - usable - len(rejected),
        rejected=rejected,
        given={name: gives for (name, gives), count in zip(given.items(), omissions, strict=True) if count},
        uncompared=[found.name for found in preset.order],
        bound=bound,
    )


def _embedded(source: Source) -> Source:
    """The rows on the embedded engine, numbered. Those of a table are numbered by their values."""
    session = source.session
    if source.ordered:
        return source
    local = source.on_embedded_engine()
    schema, rows = local.schema, local.rows()
    number = alias(sql("row_number() OVER (ORDER BY $columns)", columns=schema.refs), POSITION)
    numbered = session.local.materialize(sql("SELECT *, $number FROM $rows AS r", number=number, rows=rows))
    return Source(session, session.local, schema, numbered)


def _terms(source: Source, of: Column) -> Iterator[tuple[str, list[Expr]]]:
    """An order column as what it means, in types that do not depend on this batch's values."""
    if of.kind is Kind.TEXT and not of.literal:
        misfit = sql("NOT $matches", matches=call("regexp_full_match", of.ref, _HEXADECIMAL_LSN))
        counts = [count_if(misfit), count_if(call("regexp_full_match", of.ref, _MONTH))]
        query = sql("SELECT count($value), $counts FROM $rows AS r", value=of.ref, counts=counts, rows=source.rows())
        filled, misfits, months = source.engine.one(query)
        if filled > months and not misfits:
            yield "number", _number(lsn_number(of.ref))
            return
    value, *finer = source.formats.sort_values(of)
    kind = source.engine.describe(sql("SELECT $value AS v FROM $rows AS r", value=value, rows=source.rows()))[0].kind
    if kind in MOMENTS:
        nanoseconds = call("nanosecond", value) if of.native.endswith("_NS") else next(iter(finer), 0)
        rest = sql("coalesce($count % 1000, 0)", count=cast(nanoseconds, "BIGINT"))
        yield "time", [call("coalesce", call("epoch_us", value), _LOWEST), rest]
    elif kind in NUMBERS:
        yield "number", _number(value, whole=kind is Kind.INTEGER)
    else:
        yield "text", [call("coalesce", cast(value, "VARCHAR"), "")]


def _number(value: Expr, *, whole: bool = True) -> list[Expr]:
    """Its whole part, of up to 38 digits, and its fraction."""
    floor = value if whole else call("floor", value)
    fraction = 0 if whole else sql("CAST($value - $floor AS DOUBLE) * 1e18", value=value, floor=floor)
    lowest = cast("-" + "9" * 38, "DECIMAL(38,0)")
    return [call("coalesce", cast(floor, "DECIMAL(38,0)"), lowest), call("coalesce", cast(fraction, "BIGINT"), 0)]


def _time(source: Source, preset: Preset) -> tuple[Expr, str]:
    """What bounds a version: the first time among the order columns, else the first whole number."""
    candidates = [preset.time] if preset.time else preset.order
    values = [source.formats.sort_values(found)[0] for found in candidates]
    query = sql("SELECT 0, $values FROM $rows AS r", values=values, rows=source.rows())
    kinds = [found.kind for found in source.engine.describe(query)[1:]]
    for wanted, native in ((MOMENTS, "TIMESTAMP"), ({Kind.INTEGER}, "BIGINT")):
        for value, kind in zip(values, kinds, strict=True):
            if kind in wanted:
                return cast(value, native, or_null=True), native
    raise InputError(
        f"{source.label}: --history needs a time or a whole number to bound versions. Add one to --order-by."
    )


def _flags(source: Source, columns: list[Column]) -> dict[str, Expr]:
    """Whether a JSON record has each field. Other formats cannot omit one."""
    described = source.engine.describe(sql("SELECT * FROM $rows AS r", rows=source.relation))
    if source.files is None or all(found.name != RECORD for found in described):
        return {}
    fields = call("json_keys", column(RECORD))
    stored = [col for col in columns if source.files.stored.get(col.name)]
    return {found.name: call("list_contains", fields, found.name) for found in stored}


def _faults(preset: Preset, key: tuple[Column, ...], time: Expr | None) -> Iterator[tuple[Expr, Part]]:
    if marker := preset.marker:
        word = call("coalesce", cast(marker.ref, "VARCHAR"), "")
        reason = call("concat", f"{marker.name} '", call("left", word, 60), "' is no operation that onerow knows")
        yield sql("$operation IS NULL", operation=preset.operation), reason
    keyless = all_of(sql("$part IS NULL", part=part.ref) for part in key)
    has_row = sql("$operation < $truncate", operation=preset.operation, truncate=TRUNCATE)
    yield all_of([has_row, keyless]), "the event's key is NULL"
    if time is not None:
        yield sql("$time IS NULL", time=time), "the event has no time, which --history needs"


def _rejected(source: Source, fault: Expr, request: Request) -> list[Rejected]:
    is_faulty = sql("$fault IS NOT NULL", fault=fault)
    faulty = sql("SELECT $fault FROM $rows AS r WHERE $faulty", fault=fault, rows=source.rows(), faulty=is_faulty)
    if not (count := source.engine.count(faulty)):
        return []
    if not request.rejects:
        (reason,) = source.engine.one(sql("SELECT * FROM $faulty AS f LIMIT 1", faulty=faulty))
        raise unreadable(source.place_of(is_faulty), reason, count)
    template = """SELECT $file, _onerow_row, $fault, $event FROM (
                    SELECT *, row_number() OVER (PARTITION BY $file ORDER BY $position) AS _onerow_row FROM $all AS r
                  ) AS r WHERE $wanted ORDER BY $position"""
    query = sql(
        template,
        file=column(FILE) if source.files else cast(0, "INTEGER"),
        fault=fault,
        event=call("to_json", struct({col.name: col.ref for col in source.schema})),
        position=column(POSITION),
        all=source.relation,
        wanted=all_of([source.selection, is_faulty]),
    )
    labels = [file.label for file in source.files.files] if source.files else [source.label]
    return [Rejected(labels[file], *rest) for file, *rest in source.engine.fetch(query)]
