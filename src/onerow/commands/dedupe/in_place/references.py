"""The foreign keys that refer to a table: those that are declared, and those that --references names."""

from onerow.backends.base import ForeignKey
from onerow.backends.table import Table
from onerow.commands.dedupe.request import DedupeOptions
from onerow.core.errors import InputError
from onerow.core.options import words
from onerow.incremental.undo.targets import table_beside
from onerow.sqlgen.schema import NUMBERS


def references_to(parent: Table, options: DedupeOptions) -> list[ForeignKey]:
    """Sorted by child table."""
    keys = parent.database.foreign_keys(parent.name)
    for word in words(options.get("references")):
        key = _parsed(parent, word, options.get("id"))
        if not any((key.child, key.columns) == (known.child, known.columns) for known in keys):
            keys.append(key)
    return sorted(keys, key=lambda key: key.child)


def _parsed(parent: Table, word: str, id_column: str | None) -> ForeignKey:
    """`word` is [SCHEMA.]TABLE.COL[=REFERRED]."""
    if not parent.database.capabilities.multi_table_transactions:
        raise InputError(
            f"{parent.label}: --references needs a transaction over several tables, which this engine lacks. Write the "
            "new ids with --map, and update the other tables from that."
        )
    place, _, named = word.partition("=")
    *path, name = place.split(".")
    if len(path) not in (1, 2) or not all(path):
        raise InputError(f"--references cannot be {word!r}. Give a table and its column, as in tickets.customer_id.")
    child = table_beside(parent, [parent.name.db, *path][-2:])
    child.require()
    child.require_writable()
    primary = parent.database.primary_key(parent.name)
    default = id_column or (primary[0] if len(primary) == 1 else "id")
    col = child.schema.find(name, "--references")
    referred = parent.schema.find(named or default, f"{place} to refer to (name one with --id)")
    if col.kind is not referred.kind and not {col.kind, referred.kind} <= NUMBERS:
        raise InputError(
            f"{parent.label}: {place} is {col.native}, so it cannot refer to {referred.name}, which is "
            f"{referred.native}. Name the right column, as in --references {place}=COL, or change a type."
        )
    return ForeignKey((child.name.db, child.name.name), [col.name], [referred.name])
