"""One Parquet file from row groups that are already encoded, so that they can be made in parallel or copied.

Field numbers are those of https://github.com/apache/parquet-format/blob/master/src/main/thrift/parquet.thrift
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

Struct: TypeAlias = dict[int, tuple[int, Any]]  # field number -> (Thrift type, value)
Bytes: TypeAlias = bytes | memoryview

_MAGIC = b"PAR1"
_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_ROWS = 1, 3
_GROUP_SIZES = (2, 6)
_GROUP_FIELDS = (_COLUMNS, _GROUP_ROWS, *_GROUP_SIZES)  # the rest place the group in its old file
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_CHUNK_BYTES, _DATA_PAGE, _DICTIONARY_PAGE = 7, 9, 11
_NOT_COPIED = (10, 14, 15)  # the index page and the Bloom filter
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
    chunks: list[Bytes]  # one a column

    def beside(self, other: "RowGroup") -> "RowGroup":
        """With more columns of the same rows."""
        one, two = self.description, other.description
        sizes = {size: (TType.I64, one[size][1] + two[size][1]) for size in _GROUP_SIZES if size in one and size in two}
        columns = {_COLUMNS: (TType.LIST, (TType.STRUCT, _items(one, _COLUMNS) + _items(two, _COLUMNS)))}
        return RowGroup(one | sizes | columns, self.chunks + other.chunks)


def read_footer(read: Callable[[int, int], Bytes], size: int) -> Struct:
    """`read(offset, length)` gives bytes of a file of that size."""
    length = int.from_bytes(read(size - 8, 4), "little")
    footer: Struct = _read(TCompactProtocol(TMemoryBuffer(bytes(read(size - 8 - length, length)))), TType.STRUCT)
    return footer


def row_group_count(footer: Struct) -> int:
    return len(_items(footer, _ROW_GROUPS))


def read_row_group(read: Callable[[int, int], Bytes], footer: Struct, index: int) -> RowGroup:
    group = _items(footer, _ROW_GROUPS)[index]
    columns = [chunk[_CHUNK_METADATA][1] for chunk in _items(group, _COLUMNS)]
    return RowGroup(group, [read(_first_page(column), column[_CHUNK_BYTES][1]) for column in columns])


class Splicer:
    """Writes row groups under the footer of an empty file of the same schema."""

    def __init__(self, file: IO[bytes], template: Struct) -> None:
        self._file, self._template = file, template
        self._groups: list[Struct] = []
        self._offset = file.write(_MAGIC)

    def append(self, group: RowGroup) -> None:
        chunks = []
        for old, data in zip(_items(group.description, _COLUMNS), group.chunks, strict=True):
            column = {number: field for number, field in old[_CHUNK_METADATA][1].items() if number not in _NOT_COPIED}
            shift = self._offset - _first_page(column)
            for page in (_DATA_PAGE, _DICTIONARY_PAGE):
                if page in column and column[page][1]:
                    column[page] = (TType.I64, column[page][1] + shift)
            chunks.append({_CHUNK_OFFSET: (TType.I64, 0), _CHUNK_METADATA: (TType.STRUCT, column)})
            self._offset += self._file.write(data)
        kept = {number: field for number, field in group.description.items() if number in _GROUP_FIELDS}
        self._groups.append(kept | {_COLUMNS: (TType.LIST, (TType.STRUCT, chunks))})

    def finish(self) -> None:
        rows = sum(group[_GROUP_ROWS][1] for group in self._groups)
        footer = self._template | {
            _FILE_ROWS: (TType.I64, rows),
            _ROW_GROUPS: (TType.LIST, (TType.STRUCT, self._groups)),
        }
        buffer = TMemoryBuffer()
        _write(TCompactProtocol(buffer), TType.STRUCT, footer)
        encoded = buffer.getvalue()
        self._file.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def _items(struct: Struct, number: int) -> list[Struct]:
    items: list[Struct] = struct[number][1][1]
    return items


def _first_page(column: Struct) -> int:
    # Some writers store 0 for a dictionary that is not there.
    return int(min(column[page][1] for page in (_DATA_PAGE, _DICTIONARY_PAGE) if page in column and column[page][1]))


def _read(protocol: TCompactProtocol, kind: int) -> Any:
    """Any Thrift value. Reading without a schema carries along the fields of newer Parquet versions."""
    if kind == TType.STRUCT:
        fields = {}
        protocol.readStructBegin()
        while (field := protocol.readFieldBegin())[1] != TType.STOP:
            fields[field[2]] = (field[1], _read(protocol, field[1]))
            protocol.readFieldEnd()
        protocol.readStructEnd()
        return fields
    if kind == TType.LIST:
        item_kind, length = protocol.readListBegin()
        items = [_read(protocol, item_kind) for _ in range(length)]
        protocol.readListEnd()
        return item_kind, items
    return getattr(protocol, "read" + _SCALARS[kind])()


def _write(protocol: TCompactProtocol, kind: int, value: Any) -> None:
    if kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number, (field_kind, field) in value.items():
            protocol.writeFieldBegin("", field_kind, number)
            _write(protocol, field_kind, field)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    elif kind == TType.LIST:
        item_kind, items = value
        protocol.writeListBegin(item_kind, len(items))
        for item in items:
            _write(protocol, item_kind, item)
        protocol.writeListEnd()
    else:
        getattr(protocol, "write" + _SCALARS[kind])(value)
