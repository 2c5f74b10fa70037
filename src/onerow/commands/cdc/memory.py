"""What a target remembers of its log, and the checks that keep two logs from being mixed in it."""

from onerow.commands.cdc.changes import BY_ARRIVAL, UNDECIDED, Changes, Request
from onerow.core.errors import InputError, listed
from onerow.core.options import Names
from onerow.incremental.settings import Settings
from onerow.io.types.conversion import split_types


def requested(settings: Settings, label: str) -> Request:
    """The options given, with remembered ones in place of any that are left out."""
    options, facts = settings.options, settings.facts
    for name, way_out in {"format": "the log's format", "key": "the columns of the source table's primary key"}.items():
        if not (options.get(name) or facts.get(name)):
            raise InputError(f"{label}: the first run needs --{name}, {way_out}.")
    if facts and options.get("history") and not facts["history"]:
        raise InputError(f"{label}: it holds current rows, not a history. Name a new table for --history.")
    if options.get("format", facts.get("format")) != facts.get("format", options.get("format")):
        raise InputError(f"{label}: it is fed by a {facts['format']} log. Leave --format out, or name a new table.")
    for option in ("format", "table", "op_col"):
        if option in options:
            facts[option] = options[option]
    facts.setdefault("history", bool(options.get("history")))
    facts["types"] = facts.get("types", {}) | split_types(options.get("types", {}))
    return Request(
        format=facts["format"],
        key=_names(options["key"]),
        history=facts["history"],
        rejects="rejects" in options,
        table=facts.get("table"),
        op_col=facts.get("op_col"),
        order_by=_names(options.get("order_by", ())),
        ignore=_names(options.get("ignore", ())),
        types=facts["types"],
        scheme=facts.get("scheme"),
        by_arrival=facts.get("positioned") is False,
        columns=facts.get("columns", ()),
    )


def require_same_log(changes: Changes, settings: Settings, label: str) -> None:
    facts, source = settings.facts, changes.schema.label
    known = facts.setdefault("origin", changes.table) or changes.table
    if changes.table and changes.table != known and not _is_named(known, facts.get("table")):
        raise InputError(
            f"{source}: these are changes of {changes.table}, and {label} holds {known}. "
            f"Pass --table {known} to skip them, or name another target."
        )
    facts["origin"] = changes.table or known
    if changes.scheme == UNDECIDED:
        return
    before, now = facts.get("positioned"), changes.positioned
    if facts.setdefault("scheme", changes.scheme) != changes.scheme or {before, now} == {True, False}:
        ours, theirs = (
            BY_ARRIVAL if positioned is False else scheme
            for positioned, scheme in ((before, facts["scheme"]), (now, changes.scheme))
        )
        raise InputError(
            f"{source}: its events are ordered by {theirs.removeprefix('order by ')}, and those in {label} by "
            f"{ours.removeprefix('order by ')}, which cannot be compared. Write the log as before, or name a new table."
        )
    facts["positioned"] = before if now is None else now


def require_known_table(changes: Changes, request: Request, settings: Settings) -> None:
    """A batch may hold nothing for a table that earlier ones had. Otherwise its name is likely mistyped."""
    is_known = _is_named(settings.facts.get("origin"), request.table)
    if request.table and changes.other_tables and not (changes.table or is_known):
        raise InputError(
            f"{changes.schema.label}: no changes of --table {request.table}. It has {listed(changes.other_tables)}."
        )


def _is_named(table: str | None, wanted: str | None) -> bool:
    return bool(table and wanted) and f".{table}".lower().endswith(f".{wanted}".lower())


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
