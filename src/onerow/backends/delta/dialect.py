"""Delta's types in DuckDB's terms.

https://github.com/delta-io/delta/blob/master/PROTOCOL.md#schema-serialization-format
"""

from typing import ClassVar

from onerow.backends.lakehouse.dialect import NATIVES, Field, LakehouseDialect

IS_NEW = "_onerow_is_new"  # in the source of a merge


class Delta(LakehouseDialect):
    format = "Delta"
    natives = NATIVES | {
        "integer": "INTEGER",
        "short": "SMALLINT",
        "byte": "TINYINT",
        "timestamp": "TIMESTAMP WITH TIME ZONE",
        "timestamp_ntz": "TIMESTAMP",
    }
    blank_field: ClassVar[Field] = {"nullable": True, "metadata": {}}
    blank_list: ClassVar[Field] = {"type": "array", "containsNull": True}
    blank_map: ClassVar[Field] = {"type": "map", "valueContainsNull": True}
    parts = ("elementType", "keyType", "valueType")


DELTA = Delta()


def match_name(place: int) -> str:
    """In the source of a merge, a column with values that stored rows are matched on."""
    return f"_onerow_match_{place}"
