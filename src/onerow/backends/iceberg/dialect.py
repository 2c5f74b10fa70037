"""Iceberg's types in DuckDB's terms.

https://iceberg.apache.org/spec/#appendix-c-json-serialization
"""

import re
from typing import ClassVar

from onerow.backends.lakehouse.dialect import NATIVES, Field, LakehouseDialect, StoredType

NO_ID = -1  # a new field gets its id in the commit
RUN_PROPERTY = "onerow.run"  # the table property that names the latest run's manifest


class Iceberg(LakehouseDialect):
    format = "Iceberg"
    natives = NATIVES | {
        "int": "INTEGER",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
        "timestamp_ns": "TIMESTAMP_NS",
        "timestamptz_ns": "TIMESTAMPTZ_NS",
        "uuid": "UUID",
        "fixed": "BLOB",
    }
    blank_field: ClassVar[Field] = {"id": NO_ID, "required": False}
    blank_list: ClassVar[Field] = {"type": "list", "element-id": NO_ID, "element-required": False}
    blank_map: ClassVar[Field] = {"type": "map", "key-id": NO_ID, "value-id": NO_ID, "value-required": False}
    parts = ("element", "key", "value")

    def evolves(self, old: StoredType, new: StoredType | None) -> bool:
        before, after = (re.fullmatch(r"decimal\((\d+), ?(\d+)\)", str(of)) for of in (old, new))
        if before and after:
            return int(before[1]) <= int(after[1]) and before[2] == after[2]
        return new in (None, old) or (old, new) in [("int", "long"), ("float", "double")]


ICEBERG = Iceberg()
