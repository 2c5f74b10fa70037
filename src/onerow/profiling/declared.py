"""What is known of a source without reading its rows: from the user, from its catalog, and from onerow's own state."""

from dataclasses import dataclass, field

from onerow.backends.state import SETTINGS, State
from onerow.io.sources import Source
from onerow.profiling.names import Hint
from onerow.rules.identity import IdentityOptions, Order
from onerow.rules.timeline import VALID_FROM
from onerow.sqlgen.schema import Column


@dataclass(frozen=True)
class Declared:
    key: tuple[Column, ...] = ()  # given, or remembered from the table's loads
    is_given: bool = False
    unique: tuple[Column, ...] = ()  # the primary key, or else a unique index
    stamps: tuple[str, ...] = ()  # the names of the order column and the batch column
    hints: dict[str, Hint] = field(default_factory=dict)  # these outrank what a name suggests

    @property
    def basis(self) -> str:
        return "You gave this key" if self.is_given else "The table was loaded with this key"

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
        remembered = schema.split(State(table).get(SETTINGS).get("options", {}).get("key"))
        if not key and remembered and all(map(schema.get, remembered)):
            key = schema.pick([*remembered, *([VALID_FROM] if schema.get(VALID_FROM) else [])], "the key")
        unique = next(iter(table.database.declared_keys(table.name)), [])
        hints |= dict.fromkeys(table.database.referring_columns(table.name), Hint.ID)
        return cls(key, "key" in given, schema.pick(unique, "the primary key"), (*order, *batch), hints)
