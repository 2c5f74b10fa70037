"""Tables that have no duplicates, with their keys: public ones, split by source, and generated ones."""

import csv
import json
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.accuracy.generated import Schema, clean_rows
from bench.accuracy.schemas import SCHEMAS

Row = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    name: str
    source: str  # tables of one source are alike, so they stay on one side of any split
    header: Row
    rows: list[Row]
    keys: list[list[int]]  # the intended key first; none if the table has no key
    measures: list[int]
    multivalued: int | None = None
    has_lines: bool = False  # identical rows could be real


def public_tables(folder: Path, *, held_out: bool) -> Iterator[Table]:
    """`folder` holds the tables and their manifest.json. About a third of the repositories are held out."""
    for entry in json.loads((folder / "manifest.json").read_text(encoding="utf-8")):
        if entry["truth"] == "has_duplicates" or (zlib.crc32(entry["repo"].encode()) % 3 == 0) != held_out:
            continue
        with (folder / entry["file"]).open(newline="", encoding="utf-8") as file:
            header, *rows = map(tuple, csv.reader(file))
        places = header.index
        keys = [[*map(places, key)] for key in (entry["key"], *entry["other_keys"]) if entry["key"]]
        name = Path(entry["file"]).stem.partition("__")[2]
        names = tuple(column.strip(" ") or f"unnamed_{at}" for at, column in enumerate(header))
        yield Table(name, entry["repo"], names, rows, keys, [*map(places, entry["measures"])])


def generated_table(name: str, seed: object = 0) -> Table:
    schema = Schema.of(SCHEMAS[name])
    header = tuple(schema.kinds)
    rows = [tuple(map(str, row.values())) for row in clean_rows(schema, random.Random(f"{name}/{seed}"))]
    key, measures = [*map(header.index, schema.key)], [*map(header.index, schema.measures)]
    multivalued = header.index(schema.multivalued) if schema.multivalued else None
    return Table(name, "generated", header, rows, [key], measures, multivalued, schema.shape == "lines")
