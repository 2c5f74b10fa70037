"""Row groups for an output file: encoded in memory as the source's files are, or taken from those undecoded."""

import io
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import chain
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.io.files.parquet import splice
from onerow.io.files.parquet.arrow import ArrowFiles
from onerow.io.files.parquet.splice import Read, RowGroup, Struct
from onerow.sqlgen.schema import folded

# Fields of a SchemaElement in parquet.thrift, and some of their values.
_PHYSICAL, _LENGTH, _CONVERTED, _SCALE, _PRECISION, _LOGICAL = 1, 2, 6, 7, 8, 10
_INT32, _INT64, _INT96, _FIXED_BYTES = 1, 2, 3, 7
_INTERVAL = 21  # a converted type
_TIMESTAMP, _VARIANT, _GEOMETRY, _GEOGRAPHY = 8, 16, 17, 18  # logical types
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}


class _Model(NamedTuple):
    """How one of the source's files stores a column."""

    elements: list[Struct]
    chunks: list[pq.ColumnChunkMetaData | None]  # the first of each leaf
    is_same_type: bool


class Encoder:
    """Arrow encodes the values. The footer also declares the logical types that Arrow reads but would not write."""

    def __init__(self, files: ArrowFiles, schema: pa.Schema) -> None:
        self.schema, models = schema, _models(files, schema)
        stored = [leaf for model in models.values() for leaf in _leaves(model.elements)]
        decimals_as_integers = any(
            _value(at, _PRECISION) and _value(at, _PHYSICAL) in (_INT32, _INT64) for at in stored
        )
        self._settings: dict[str, Any] = {"store_decimal_as_integer": decimals_as_integers}
        empty = self._encoded([], int96=False)
        self.template = splice.read_footer(_slicer(empty), len(empty))
        leaves: list[Struct] = []
        chunks: list[pq.ColumnChunkMetaData | None] = []
        for name, elements in splice.schema_elements(self.template).items():
            model, own = models.get(name), _leaves(elements)
            if model and model.is_same_type:
                _declare_like(elements, model.elements)
            leaves += own
            chunks += model.chunks if model and len(model.chunks) == len(own) else [None] * len(own)
        self._int96 = [_value(leaf, _PHYSICAL) == _INT96 for leaf in leaves]
        self._has_int64_times = any(
            _TIMESTAMP in _logical(leaf) or _value(leaf, _CONVERTED) in (9, 10) for leaf in leaves
        )
        self.write(file := io.BytesIO(), [])
        self.storage = _storage(pq.read_metadata(file))
        paths = [path for path, *_ in self.storage]
        largest = files.footers[files.sizes.index(max(files.sizes))]
        usual = largest.row_group(0).column(0).compression if largest.num_row_groups else "SNAPPY"
        codecs = [chunk.compression if chunk else usual for chunk in chunks]
        self._settings |= {
            "compression": {path: _CODECS.get(codec, codec) for path, codec in zip(paths, codecs, strict=True)},
            # Trying a dictionary on every column is slow. The order of categories is stored nowhere else.
            "use_dictionary": [
                path
                for path, chunk in zip(paths, chunks, strict=True)
                if path in files.categories or _has_dictionary(chunk)
            ],
            "write_statistics": [path for path, leaf in zip(paths, leaves, strict=True) if _is_sortable(leaf)],
        }

    def write(self, target: IO[bytes], groups: Iterable[list[RowGroup]]) -> None:
        splice.write_file(target, self.template, chain.from_iterable(groups))

    def row_groups(self, tables: Iterable[pa.Table]) -> list[RowGroup]:
        """One for each table that has rows."""
        if not (any(self._int96) and self._has_int64_times):
            return self._row_groups(tables, int96=any(self._int96))
        tables = list(tables)  # Arrow writes either all timestamps as INT96 or none
        both = zip(self._row_groups(tables, int96=False), self._row_groups(tables, int96=True), strict=True)
        return [usual.mixed(legacy, self._int96) for usual, legacy in both]

    def _row_groups(self, tables: Iterable[pa.Table], *, int96: bool) -> list[RowGroup]:
        encoded = self._encoded(tables, int96=int96)
        return splice.read_row_groups(_slicer(encoded), len(encoded))

    def _encoded(self, tables: Iterable[pa.Table], *, int96: bool) -> memoryview:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, self.schema, use_deprecated_int96_timestamps=int96, **self._settings) as writer:
            for table in filter(len, tables):
                writer.write_table(table, len(table))
        return memoryview(sink.getvalue())


class StoredGroups:
    """The undecoded row groups of files, for the output of one encoder."""

    def __init__(self, files: ArrowFiles, encoder: Encoder) -> None:
        self._files, self._encoder = files, encoder
        self._footer = lru_cache(8)(lambda file: _read_footer(files, file))
        self.can_copy = cache(self._can_copy)

    def _can_copy(self, file: int) -> bool:
        """Whether one file's pages and statistics would mean the same in the output."""
        files, encoder = self._files, self._encoder
        return (
            bool(files.schemas[files.layouts[file]].equals(encoder.schema))
            and _storage(files.footers[file]) == encoder.storage
            and self._footer(file).get(splice.COLUMN_ORDERS) == encoder.template.get(splice.COLUMN_ORDERS)
        )

    def read(self, file: int, group: int, *, pages: bool = True) -> RowGroup:
        with self._files.raw(file) as opened:
            return splice.read_row_group(_reader(opened), self._footer(file), group, pages=pages)


def _models(files: ArrowFiles, schema: pa.Schema) -> dict[str, _Model]:
    """For each column that the source has, its form in the largest file that stores it in the output's type."""
    largest = {files.layouts[file]: file for file in sorted(range(len(files.sizes)), key=files.sizes.__getitem__)}

    @cache
    def columns_of(file: int) -> dict[str, tuple[list[Struct], list[Any]]]:
        footer, columns = files.footers[file], {}
        group = footer.row_group(0) if footer.num_row_groups else None
        chunks = (group.column(index) if group else None for index in range(footer.num_columns))
        for name, elements in splice.schema_elements(_read_footer(files, file, schema_only=True)).items():
            columns[name] = elements, [next(chunks) for _ in _leaves(elements)]
        return columns

    models = {}
    for field in schema:
        choices = [
            (column.field.type == field.type, files.sizes[largest[layout]], largest[layout], column.field.name)
            for layout, column in files.columns[folded(field.name)].items()
        ]
        if choices:
            is_same_type, _, file, name = max(choices)
            if name in columns_of(file):  # a pandas range index is not
                models[field.name] = _Model(*columns_of(file)[name], is_same_type)
    return models


def _declare_like(elements: list[Struct], stored: list[Struct]) -> None:
    """Give a column's elements the source's logical types."""
    if len(elements) != len(stored):  # old writers have fewer groups in a list
        elements, stored = _leaves(elements), _leaves(stored)
    for new, old in zip(elements, stored, strict=False):
        physical = _value(old, _PHYSICAL)
        if splice.child_count(old):
            is_alike = _VARIANT in _logical(old)
        else:
            has_length = physical != _FIXED_BYTES or _value(old, _LENGTH) == _value(new, _LENGTH)
            is_alike = physical in (_INT96, _value(new, _PHYSICAL)) and has_length
        for number in (_PHYSICAL, _CONVERTED, _SCALE, _PRECISION, _LOGICAL) if is_alike else ():
            new.pop(number, None)
            if number in old:
                new[number] = old[number]


def _has_dictionary(chunk: pq.ColumnChunkMetaData | None) -> bool:
    if not (chunk and chunk.has_dictionary_page):
        return False
    # A writer that gave up on its dictionary midway leaves a large one behind.
    return bool(chunk.data_page_offset - chunk.dictionary_page_offset < max(chunk.total_compressed_size / 2, 1 << 14))


def _is_sortable(leaf: Struct) -> bool:
    """Whether the order of its bytes, from which Arrow takes a minimum and a maximum, means anything."""
    return _value(leaf, _CONVERTED) != _INTERVAL and not _logical(leaf).keys() & {_GEOMETRY, _GEOGRAPHY}


def _storage(footer: pq.FileMetaData) -> list[tuple[Any, ...]]:
    """What must match, beside the Arrow types, for encoded pages to mean the same in another file."""
    return [
        (
            leaf.path,
            leaf.physical_type,
            leaf.length if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY" else None,
            leaf.max_definition_level,
            leaf.max_repetition_level,
            str(leaf.logical_type).partition("timeUnit=")[2][:5],
        )
        for leaf in map(footer.schema.column, range(footer.num_columns))
    ]


def _leaves(elements: list[Struct]) -> list[Struct]:
    return [element for element in elements if not splice.child_count(element)]


def _value(element: Struct, number: int) -> Any:
    return element[number][1] if number in element else None


def _logical(element: Struct) -> Struct:
    return _value(element, _LOGICAL) or {}


def _read_footer(files: ArrowFiles, file: int, *, schema_only: bool = False) -> Struct:
    with files.raw(file) as opened:
        return splice.read_footer(_reader(opened), opened.size(), schema_only=schema_only)


def _slicer(data: memoryview) -> Read:
    return lambda offset, length: data[offset : offset + length]


def _reader(file: pa.NativeFile) -> Read:
    return lambda offset, length: file.read_at(length, offset)
