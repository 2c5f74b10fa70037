"""Row groups for splicing: encoded in memory in the manner of a source's files, or taken from those as they are."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.io.files.parquet.arrow import ArrowFiles
from onerow.io.files.parquet.splice import RowGroup, Splicer, Struct, read_footer, read_row_group, row_group_count


class Encoder:
    def __init__(self, schema: pa.Schema, like: Sequence[pq.FileMetaData]) -> None:
        self.schema, self._settings = schema, _like_the_source(like)
        self._empty = self._encoded([])
        self.storage = storage(pq.read_metadata(pa.BufferReader(self._empty)))

    def splicer(self, target: IO[bytes]) -> Splicer:
        return Splicer(target, read_footer(_slicer(self._empty), len(self._empty)))

    def row_groups(self, tables: Iterable[pa.Table]) -> list[RowGroup]:
        """One for each table that has rows."""
        read = _slicer(encoded := self._encoded(tables))
        footer = read_footer(read, len(encoded))
        return [read_row_group(read, footer, index) for index in range(row_group_count(footer))]

    def _encoded(self, tables: Iterable[pa.Table]) -> memoryview:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, self.schema, **self._settings) as writer:
            for table in filter(len, tables):
                writer.write_table(table, len(table))
        return memoryview(sink.getvalue())


class StoredGroups:
    """The row groups of files, undecoded."""

    def __init__(self, files: ArrowFiles) -> None:
        self._files = files
        self._footer = lru_cache(8)(self._read_footer)

    def are_like(self, file: int, schema: pa.Schema, written: Sequence[object]) -> bool:
        """Whether one file's pages would mean the same in a file of that schema and `storage`."""
        files = self._files
        return bool(files.schemas[files.layouts[file]].equals(schema)) and storage(files.footers[file]) == written

    def read(self, file: int, group: int) -> RowGroup:
        with self._files.raw(file) as opened:
            return read_row_group(_reader(opened), self._footer(file), group)

    def _read_footer(self, file: int) -> Struct:
        with self._files.raw(file) as opened:
            return read_footer(_reader(opened), opened.size())


def _like_the_source(footers: Sequence[pq.FileMetaData]) -> dict[str, Any]:
    """The source's compression and dictionaries. Trying a dictionary on every column is slow."""
    footer = max(footers, key=lambda footer: footer.num_rows)
    if not footer.num_row_groups:
        return {}
    group = footer.row_group(0)
    chunks = [group.column(index) for index in range(group.num_columns)]
    # A writer that gave up on its dictionary midway leaves a large one behind.
    dictionaries = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.has_dictionary_page
        and chunk.data_page_offset - chunk.dictionary_page_offset < max(chunk.total_compressed_size / 2, 1 << 14)
    ]
    codec = chunks[0].compression
    return {
        "compression": {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}.get(codec, codec),
        "use_dictionary": dictionaries,
        "store_decimal_as_integer": any(
            footer.schema.column(index).precision > 0 and chunk.physical_type.startswith("INT")
            for index, chunk in enumerate(chunks)
        ),
    }


def storage(footer: pq.FileMetaData) -> list[tuple[object, ...]]:
    """What must match, beside the Arrow types, for encoded pages to mean the same in another file."""
    leaves = map(footer.schema.column, range(footer.num_columns))
    return [
        (
            leaf.path,
            leaf.physical_type,
            leaf.length if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY" else None,
            leaf.max_definition_level,
            leaf.max_repetition_level,
            str(leaf.logical_type).partition("timeUnit=")[2][:5],
        )
        for leaf in leaves
    ]


def _slicer(data: memoryview) -> Any:
    return lambda offset, length: data[offset : offset + length]


def _reader(file: pa.NativeFile) -> Any:
    return lambda offset, length: file.read_at(length, offset)
