"""File formats and compressions, known by their extensions."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, Literal

from onerow.core.options import FormatName

_FORMATS: dict[str, FormatName] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".xlsx": "xlsx",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".arrows": "arrows",
    ".orc": "orc",
    ".avro": "avro",
}
COMPRESSIONS = (".gz", ".zst", ".bz2", ".xz")
EXTENSIONS = ".csv, .tsv, .parquet, .jsonl, .json, .xlsx, .arrow, .orc or .avro, perhaps with .gz, .zst, .bz2 or .xz"
DELIMITERS = {"csv": ",", "tsv": "\t"}
_FAMILIES = {"tsv": "csv", "jsonl": "json", "arrows": "arrow"}


@dataclass(frozen=True)
class Format:
    name: FormatName
    compression: str | None = None

    @classmethod
    def of(cls, path: PurePath, stated: FormatName | None = None) -> "Format | None":
        suffix = path.suffix.lower()
        compression = suffix if suffix in COMPRESSIONS else None
        name = stated or _FORMATS.get(PurePath(path.stem).suffix.lower() if compression else suffix)
        return cls(name, compression) if name else None

    @property
    def family(self) -> str:
        """Formats of one family can be read together."""
        return _FAMILIES.get(self.name, self.name)

    @property
    def package(self) -> str:
        """The package of io/files that reads and writes it."""
        return "arrow" if self.name in ("orc", "avro") else self.family

    def open(self, path: Path, mode: Literal["rb", "wb"]) -> AbstractContextManager[IO[bytes]]:
        """The file's uncompressed bytes."""
        opened: Any
        match self.compression:
            case ".gz":
                from zlib_ng import gzip_ng  # twice as fast as Python's own

                raw = path.open(mode)
                opened = gzip_ng.GzipNGFile("", mode, 6, raw, mtime=0)  # type: ignore[no-untyped-call]
                opened.myfileobj = raw  # so that it closes the file; a name would be stored in the header
            case ".bz2":
                import bz2

                opened = bz2.open(path, mode)  # noqa: SIM115
            case ".xz":
                import lzma

                opened = lzma.open(path, mode)  # noqa: SIM115
            case ".zst":
                import pyarrow as pa

                opened = (pa.input_stream if mode == "rb" else pa.output_stream)(path, compression="zstd")
            case _:
                opened = path.open(mode)
        return opened  # type: ignore[no-any-return]
