"""What is known of a source without reading its rows: from the user, dbt, its catalog, and onerow's own state."""

from dataclasses import dataclass, field

from onerow.io.keys import broken_first, keys_of, repeats
from onerow.io.sources import Source
from onerow.profiling.names import Hint
from onerow.rules.identity import IdentityOptions, Order
from onerow.sqlgen.schema import Column


@dataclass(frozen=True)
class Declared:
    key: tuple[Column, ...] = ()  # given, remembered from the table's loads, or declared and yet repeated
    is_given: bool = False
    unique: tuple[Column, ...] = ()  # declared, and so in fact
    stamps: tuple[str, ...] = ()  # the names of the order column and the batch column
    hints: dict[str, Hint] = field(default_factory=dict)  # these outrank what a name suggests
    basis: str = "You gave this key"

    @classmethod
    def of(cls, source: Source, given: IdentityOptions) -> "Declared":
        schema, table = source.schema, source.table
        key = schema.pick(given.get("key"), "--key")
        order = [name.removesuffix(":desc") for name in Order.of(source, given).names[:1]]
        batch = [given["batch_col"]] if "batch_col" in given else []
        batch = [name if name[:1] == ":" else schema.find(name, "--batch-col").name for name in batch]
        hints = dict.fromkeys(order, Hint.UPDATE) | dict.fromkeys(batch, Hint.TOOL_STAMP)
        if table is None:
            return cls(key, "key" in given, (), (*order, *batch), hints)
        hints |= dict.fromkeys(table.database.referring_columns(table.name), Hint.ID)
        stamps = (*order, *batch)
        keys = () if key else broken_first(source, keys_of(table)) if source.keys is None else source.keys
        if not keys:
            return cls(key, "key" in given, (), stamps, hints)
        first, columns = keys[0], schema.pick(keys[0].columns, "the key")
        # A declared key that holds may be a serial number, under which rows can still have been loaded twice.
        is_unique = first.is_enforced or not (first.is_remembered or repeats(source, first))
        return cls(() if is_unique else columns, False, columns if is_unique else (), stamps, hints, first.basis)
