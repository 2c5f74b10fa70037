"""One Parquet file from row groups that are already encoded, so that they can be made in parallel or copied.

Field numbers are those of https://github.com/apache/parquet-format/blob/master/src/main/thrift/parquet.thrift
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import IO, Any, TypeAlias

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

Struct: TypeAlias = dict[int, tuple[int, Any]]  # field number -> (Thrift type, value)
Bytes: TypeAlias = bytes | memoryview
Read: TypeAlias = Callable[[int, int], Bytes]  # from an offset and a length to those bytes of a file

_MAGIC = b"PAR1"
_SCHEMA, _FILE_ROWS, _ROW_GROUPS, COLUMN_ORDERS = 2, 3, 4, 7
_NAME, _CHILDREN = 4, 5
_COLUMNS, _GROUP_ROWS, _SORTING = 1, 3, 4
_GROUP_SIZES = (2, 6)
_GROUP_FIELDS = (_COLUMNS, _GROUP_ROWS, _SORTING, *_GROUP_SIZES)  # the rest place the group in its old file
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_CHUNK_BYTES, _DATA_PAGE, _DICTIONARY_PAGE = 7, 9, 11
_INDEX_PAGE, _BLOOM_OFFSET, _BLOOM_BYTES = 10, 14, 15
_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


@dataclass(frozen=True)
class RowGroup:
    description: Struct
    chunks: list[Bytes]  # one for each leaf column
    bloom_filters: list[Bytes]  # likewise, and empty where there is none

    def beside(self, other: "RowGroup") -> "RowGroup":
        """With more columns of the same rows."""
        one, two = self.description, other.description
        sizes = {size: (TType.I64, one[size][1] + two[size][1]) for size in _GROUP_SIZES if size in one and size in two}
        description = one | sizes | {_COLUMNS: _structs(_items(one, _COLUMNS) + _items(two, _COLUMNS))}
        return RowGroup(description, self.chunks + other.chunks, self.bloom_filters + other.bloom_filters)

    def mixed(self, other: "RowGroup", taken: list[bool]) -> "RowGroup":
        """With some columns taken from another encoding of the same rows."""
        groups = [other if is_taken else self for is_taken in taken]
        columns = [_items(group.description, _COLUMNS)[index] for index, group in enumerate(groups)]
        chunks = [group.chunks[index] for index, group in enumerate(groups)]
        return RowGroup(self.description | {_COLUMNS: _structs(columns)}, chunks, self.bloom_filters)

    def with_hints_of(self, whole: "RowGroup") -> "RowGroup":
        """The sort order and the Bloom filters of a row group hold for any part of it."""
        sorting = {number: field for number, field in whole.description.items() if number == _SORTING}
        return replace(self, description=self.description | sorting, bloom_filters=whole.bloom_filters)


def read_footer(read: Read, size: int, *, schema_only: bool = False) -> Struct:
    length = int.from_bytes(read(size - 8, 4), "little")
    protocol = TCompactProtocol(TMemoryBuffer(bytes(read(size - 8 - length, length))))
    footer: Struct = _read(protocol, TType.STRUCT, _SCHEMA if schema_only else None)
    return footer


def schema_elements(footer: Struct) -> dict[str, list[Struct]]:
    """Each column by name, with the groups and leaves that it is made of, depth first."""
    columns: dict[str, list[Struct]] = {}
    pending = 0
    for element in _items(footer, _SCHEMA)[1:]:
        if not pending:
            elements, pending = columns.setdefault(element[_NAME][1].decode(), []), 1
        elements.append(element)
        pending += child_count(element) - 1
    return columns


def child_count(element: Struct) -> int:
    return int(element[_CHILDREN][1]) if _CHILDREN in element else 0


def read_row_groups(read: Read, size: int) -> list[RowGroup]:
    footer = read_footer(read, size)
    return [read_row_group(read, footer, index) for index in range(len(_items(footer, _ROW_GROUPS)))]


def read_row_group(read: Read, footer: Struct, index: int, *, pages: bool = True) -> RowGroup:
    group = _items(footer, _ROW_GROUPS)[index]
    columns = [chunk[_CHUNK_METADATA][1] for chunk in _items(group, _COLUMNS)]
    chunks = [read(min(_pages(column).values()), column[_CHUNK_BYTES][1]) for column in columns if pages]
    return RowGroup(group, chunks, [_bloom_filter(read, column) for column in columns])


def _bloom_filter(read: Read, column: Struct) -> Bytes:
    if _BLOOM_OFFSET not in column:
        return b""
    start = column[_BLOOM_OFFSET][1]
    if _BLOOM_BYTES in column:
        return read(start, column[_BLOOM_BYTES][1])
    header = _read(TCompactProtocol(TMemoryBuffer(bytes(read(start, 48)))), TType.STRUCT)
    return read(start, len(_serialized(header)) + header[1][1])


def write_file(file: IO[bytes], template: Struct, groups: Iterable[RowGroup]) -> None:
    """Write row groups under the footer of an empty file of the same schema."""
    offset, described = file.write(_MAGIC), []
    for group in groups:
        columns = []
        for old, data in zip(_items(group.description, _COLUMNS), group.chunks, strict=True):
            columns.append(_moved(old[_CHUNK_METADATA][1], offset))
            offset += file.write(data)
        for column, bloom in zip(columns, group.bloom_filters, strict=True):
            if len(bloom):
                column |= {_BLOOM_OFFSET: (TType.I64, offset), _BLOOM_BYTES: (TType.I32, len(bloom))}
                offset += file.write(bloom)
        chunks = [{_CHUNK_OFFSET: (TType.I64, 0), _CHUNK_METADATA: (TType.STRUCT, column)} for column in columns]
        kept = {number: field for number, field in group.description.items() if number in _GROUP_FIELDS}
        described.append(kept | {_COLUMNS: _structs(chunks)})
    rows = sum(group[_GROUP_ROWS][1] for group in described)
    footer = _serialized(template | {_FILE_ROWS: (TType.I64, rows), _ROW_GROUPS: _structs(described)})
    file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _moved(column: Struct, offset: int) -> Struct:
    """The description of a column chunk that now starts at `offset`."""
    shift = offset - min(_pages(column).values())
    kept = {
        number: field for number, field in column.items() if number not in (_INDEX_PAGE, _BLOOM_OFFSET, _BLOOM_BYTES)
    }
    return kept | {page: (TType.I64, start + shift) for page, start in _pages(column).items()}


def _items(struct: Struct, number: int) -> list[Struct]:
    """The structs in a field that is a list, or none if the field is absent."""
    structs: list[Struct] = struct[number][1][1] if number in struct else []
    return structs


def _structs(structs: list[Struct]) -> tuple[int, Any]:
    return TType.LIST, (TType.STRUCT, structs)


def _serialized(struct: Struct) -> bytes:
    buffer = TMemoryBuffer()
    _write(TCompactProtocol(buffer), TType.STRUCT, struct)
    return bytes(buffer.getvalue())


def _pages(column: Struct) -> dict[int, int]:
    # Some writers store 0 for a dictionary that is not there.
    return {page: column[page][1] for page in (_DATA_PAGE, _DICTIONARY_PAGE) if page in column and column[page][1]}


def _read(protocol: TCompactProtocol, kind: int, last_field: int | None = None) -> Any:
    """Any Thrift value. Reading without a schema carries along the fields of newer Parquet versions."""
    if kind == TType.STRUCT:
        fields = {}
        protocol.readStructBegin()
        while (field := protocol.readFieldBegin())[1] != TType.STOP:
            fields[field[2]] = (field[1], _read(protocol, field[1]))
            protocol.readFieldEnd()
            if field[2] == last_field:
                break
        protocol.readStructEnd()
        return fields
    if kind == TType.LIST:
        item_kind, length = protocol.readListBegin()
        values = [_read(protocol, item_kind) for _ in range(length)]
        protocol.readListEnd()
        return item_kind, values
    return getattr(protocol, "read" + _SCALARS[kind])()


def _write(protocol: TCompactProtocol, kind: int, value: Any) -> None:
    if kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number, (field_kind, field) in sorted(value.items()):
            protocol.writeFieldBegin("", field_kind, number)
            _write(protocol, field_kind, field)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    elif kind == TType.LIST:
        item_kind, values = value
        protocol.writeListBegin(item_kind, len(values))
        for item in values:
            _write(protocol, item_kind, item)
        protocol.writeListEnd()
    else:
        getattr(protocol, "write" + _SCALARS[kind])(value)
