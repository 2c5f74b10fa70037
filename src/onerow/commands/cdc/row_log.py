"""Reads a log of plain rows, from any source, as a batch of changes."""

from collections.abc import Iterator
from contextlib import suppress

from onerow.commands.cdc import changes
from onerow.commands.cdc.changes import BY_ARRIVAL, DELETE, OPERATION, PUT, SKIP, UNDECIDED, Changes
from onerow.commands.cdc.formats.envelope import lsn_number
from onerow.commands.cdc.formats.presets import PRESETS, Preset
from onerow.commands.cdc.request import Request
from onerow.core.errors import InputError
from onerow.incremental.rejects import Rejected
from onerow.incremental.staging import file_lacks
from onerow.io.files.json.reader import RECORD, JsonFiles
from onerow.io.sources import Source
from onerow.rules.identity import Identity
from onerow.rules.relations import any_row, count_each, first_of, is_null, negated, over, select, where, with_columns
from onerow.rules.timeline import TIME, omitted
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import FILE, POSITION, Expr, Part, all_of, call, cast, column, sql, struct

_LOWEST = -(2**63) + 1  # what a NULL is ordered as
_HEXADECIMAL_LSN = "[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}"
_MONTH = r"(0?[1-9]|1[0-2])/(19|20)\d\d"


def read_rows(opened: Source, request: Request) -> Changes:
    source = _embedded(opened)
    preset, engine = PRESETS[request.format](source, request), source.engine
    if not (preset.order or opened.ordered):
        raise InputError(f"{source.label}: a table's rows have no order. Name the log's position with --order-by.")
    key = source.schema.pick(request.key, "--key")
    schema = request.stored_columns(source.schema, preset.metadata)
    scheme, parts, text_parts = _position(source, preset, request)
    positions = changes.position_names(len(parts))
    time, time_type = _time(source, preset, request)
    fault = cast(first_of(_faults(source, preset, request, time)), "VARCHAR")
    rejected, rejected_keys = _rejected(source, fault, request)

    is_put = _operation_is(preset, PUT)
    values: dict[str, Part] = {
        OPERATION: cast(preset.operation, "TINYINT"),
        TIME: time,
        changes.ARRIVAL: column(POSITION),
        changes.MOVED: False,
        changes.SNAPSHOT: preset.is_snapshot or False,
        **dict(zip(positions, parts, strict=True)),
        **{part.name: part.ref for part in key},
    }
    lacking, flags = file_lacks(source), {}
    for col in schema.without(key):  # beyond its key, a delete's values are of no use
        values[col.name] = first_of([(all_of([is_put, _is_no_placeholder(col, preset)]), col.ref)])
        if gives := _gives(source, preset, col, lacking.get(col.name)):
            flags[col.name] = values[omitted(col.name)] = all_of([is_put, negated(gives)])
    rows = select(values, source.rows(), is_null(fault), negated(_operation_is(preset, SKIP)))
    rows = engine.materialize(rows, "changes")
    usable, *omissions = engine.one(count_each(rows, [sql("TRUE"), *(column(omitted(name)) for name in flags)]))
    return Changes(
        relation=rows,
        schema=schema,
        key=key,
        positions=positions,
        scheme=scheme,
        positioned=None if scheme == UNDECIDED else scheme != BY_ARRIVAL,
        events=engine.count(source.rows()),
        usable=usable,
        rejected=rejected,
        rejected_keys=rejected_keys,
        partial=[name for name, count in zip(flags, omissions, strict=True) if count],
        source_clock=preset.source_clock,
        time_type=time_type,
        uncompared=[col for col in preset.order if col in schema.columns],
        text_parts=text_parts,
    )


def _operation_is(preset: Preset, *operations: int) -> Expr:
    return sql("$operation IN ($operations)", operation=preset.operation, operations=operations)


def _embedded(source: Source) -> Source:
    """The rows on the embedded engine, numbered. Those of a table are numbered by their values."""
    session = source.session
    if isinstance(source.files, JsonFiles) and source.retyped:  # --types has dropped the records as written
        template = "SELECT * FROM $rows AS r JOIN (SELECT $position, $record FROM $scan AS s) AS s USING ($position)"
        scan, names = source.files.scan(numbered=True), {"position": column(POSITION), "record": column(RECORD)}
        source.relation = sql(template, rows=source.relation, scan=scan, **names)
    if source.ordered:
        return source
    local = source.on_embedded_engine()
    numbered = with_columns(local.rows(), {POSITION: sql("row_number() OVER (ORDER BY $all)", all=local.schema.refs)})
    return Source(session, session.local, local.schema, session.local.materialize(numbered))


def _position(source: Source, preset: Preset, request: Request) -> tuple[str, list[Expr], list[str]]:
    """The scheme, the parts of a position, and the names of the parts that are text in which digits may be numbers."""
    parts, meanings, texts = [cast(call("coalesce", flag, False), "BIGINT") for flag in preset.before], [], []
    is_blank = {col: not _any(source, sql("trim(CAST($value AS TEXT)) <> ''", value=col.ref)) for col in preset.order}
    stored = [] if request.scheme in (None, BY_ARRIVAL) else str(request.scheme).removeprefix(UNDECIDED).split(", ")
    is_full_load = preset.is_snapshot and not _any(source, negated(preset.is_snapshot))
    if is_full_load and all(is_blank.values()):
        if request.scheme is None:
            return UNDECIDED, parts, []
        if stored:
            return request.scheme, parts + [part for meaning in stored for part in _lowest(meaning)], []
    for index, col in enumerate(preset.order):
        blank = stored[index] if index < len(stored) else "number"  # a column with no values cannot show its meaning
        meaning, numbers = (blank, _lowest(blank)) if is_blank[col] else _term(source, col)
        meanings.append(meaning)
        parts += numbers
        if meaning == "text" and col.kind in (Kind.TEXT, Kind.JSON) and not col.literal:
            texts.append(changes.position_names(len(parts))[-1])
    if not meanings:
        return BY_ARRIVAL, [*parts, cast(None, "BIGINT")], []
    return UNDECIDED + ", ".join(meanings), parts + [cast(flag, "BIGINT") for flag in preset.after], texts


def _any(source: Source, condition: Expr) -> bool:
    return bool(source.engine.fetch(any_row(source.rows(), condition)))


def _lowest(meaning: str) -> list[Expr]:
    if meaning == "text":
        return [cast("", "VARCHAR")]
    return _number(cast(None, "BIGINT")) if meaning == "number" else [cast(_LOWEST, "BIGINT"), cast(0, "BIGINT")]


def _term(source: Source, of: Column) -> tuple[str, list[Expr]]:
    """What an order column means, and its parts, in types that do not depend on this batch's values."""
    if of.kind is Kind.TEXT and not of.literal:
        is_lsn, is_month = (call("regexp_full_match", of.ref, pattern) for pattern in (_HEXADECIMAL_LSN, _MONTH))
        others, lsns = source.engine.one(count_each(source.rows(), [negated(is_lsn), negated(is_month)]))
        if lsns and not others:  # months such as 01/2026 look like LSNs too
            return "number", _number(lsn_number(of.ref))
    value, *finer = source.formats.sort_values(of)
    kind = _kind(source, value)
    if kind in MOMENTS:
        nanoseconds = call("nanosecond", value) if of.native.endswith("_NS") else next(iter(finer), 0)
        rest = sql("coalesce($count % 1000, 0)", count=cast(nanoseconds, "BIGINT"))
        return "time", [call("coalesce", call("epoch_us", value), _LOWEST), rest]
    if kind in NUMBERS:
        return "number", _number(value, whole=kind is Kind.INTEGER)
    return "text", [call("coalesce", cast(value, "VARCHAR"), "")]


def _kind(source: Source, value: Expr) -> Kind:
    return source.engine.describe(select({"v": value}, source.rows()))[0].kind


def _number(value: Expr, *, whole: bool = True) -> list[Expr]:
    """Its whole part, of up to 38 digits, and its fraction."""
    floor = value if whole else call("floor", value)
    fraction = 0 if whole else sql("CAST($value - $floor AS DOUBLE) * 1e18", value=value, floor=floor)
    lowest = cast("-" + "9" * 38, "DECIMAL(38,0)")
    return [call("coalesce", cast(floor, "DECIMAL(38,0)"), lowest), call("coalesce", cast(fraction, "BIGINT"), 0)]


def _time(source: Source, preset: Preset, request: Request) -> tuple[Expr, str]:
    """An event's time, and its type. A history that has no time is bounded by the first whole number."""
    candidates = [preset.time] if preset.time else preset.order
    values = []
    with suppress(*(() if request.history else (InputError,))):  # a table of current rows can do without
        values = [source.formats.sort_values(col)[0] for col in candidates]
    if moments := [value for value in values if _kind(source, value) in MOMENTS]:
        return cast(moments[0], "TIMESTAMP", or_null=True), "TIMESTAMP"
    if not request.history:
        return cast(None, "TIMESTAMP"), "TIMESTAMP"
    if numbers := [value for value in values if _kind(source, value) is Kind.INTEGER]:
        return cast(numbers[0], "BIGINT", or_null=True), "BIGINT"
    raise InputError(
        f"{source.label}: --history needs a time or a whole number to bound versions. Add one to --order-by."
    )


def _gives(source: Source, preset: Preset, col: Column, file_lacks_it: Expr | None) -> Expr | None:
    """Whether an event has a column, which its JSON record or its file may lack. None if every event has it."""
    tests = [_is_no_placeholder(col, preset)]
    if isinstance(source.files, JsonFiles) and source.files.stored.get(col.name):
        tests.append(call("list_contains", call("json_keys", column(RECORD)), col.name))
    elif file_lacks_it:
        tests.append(negated(file_lacks_it))
    return all_of(tests) if any(tests) else None


def _is_no_placeholder(col: Column, preset: Preset) -> Expr | None:
    if not preset.unchanged or col.kind is not Kind.TEXT:
        return None
    return sql("$value IS DISTINCT FROM $placeholder", value=col.ref, placeholder=preset.unchanged)


def _faults(source: Source, preset: Preset, request: Request, time: Expr) -> Iterator[tuple[Expr, Part]]:
    if marker := preset.marker:
        word = call("coalesce", cast(marker.ref, "VARCHAR"), "")
        reason = call("concat", f"{marker.name} '", call("left", word, 60), "' is not a known operation")
        yield is_null(preset.operation), reason
    key = source.schema.pick(request.key, "--key")
    has_row = _operation_is(preset, PUT, DELETE)
    yield all_of([has_row, *(is_null(part.ref) for part in key)]), "the event's key is NULL"
    if request.format == "rows":  # no database vouches that this is a primary key
        yield all_of([has_row, Identity(source.dialect, key, ()).is_blank()]), "the event's key is blank"
    if request.history:
        yield is_null(time), "the event has no time, which --history needs"


def _rejected(source: Source, fault: Expr, request: Request) -> tuple[list[Rejected], list[dict[str, str | None]]]:
    is_faulty = sql("$fault IS NOT NULL", fault=fault)
    faulty = select([fault], source.rows(), is_faulty)
    if not (count := source.engine.count(faulty)):
        return [], []
    if not request.rejects:
        (reason,) = source.engine.one(sql("SELECT * FROM $faulty AS f LIMIT 1", faulty=faulty))
        raise changes.unreadable(source.place_of(is_faulty), reason, count)
    file = column(FILE) if source.files else cast(0, "INTEGER")
    numbered = with_columns(source.relation, {"_onerow_row": over("row_number()", [file], [column(POSITION)])})
    values = [file, column("_onerow_row"), fault, call("to_json", struct({col.name: col.ref for col in source.schema}))]
    key = {part.name: source.dialect.text(part.ref) for part in source.schema.pick(request.key, "--key")}
    values.append(struct(key))
    rows = where(numbered, source.selection, is_faulty)
    query = sql("SELECT $values FROM $rows AS r ORDER BY $order", values=values, rows=rows, order=column(POSITION))
    labels = [file.label for file in source.files.files] if source.files else [source.label]
    faults = source.engine.fetch(query)
    return [Rejected(labels[index], *rest) for index, *rest, _ in faults], [fault[-1] for fault in faults]
