"""What the user asks of a log. The target remembers it, so that later runs can leave the options out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onerow.core.errors import InputError
from onerow.core.options import Names
from onerow.incremental.settings import Settings
from onerow.io.types.conversion import split_types
from onerow.sqlgen.schema import Column, Schema


@dataclass(frozen=True)
class Request:
    format: str
    key: Names
    history: bool
    rejects: bool  # whether unreadable events are rejected, rather than stopping the run
    table: str | None
    op_col: str | None
    order_by: Names | None
    ignore: Names | None
    types: Mapping[str, str]
    # Of the target's earlier events:
    origin: str | None  # the table that they name
    scheme: str | None
    positioned: bool | None
    columns: Sequence[str]

    @classmethod
    def of(cls, settings: Settings) -> "Request":
        options, facts, label = settings.options, settings.facts, settings.target.label
        needed = {"format": "the log's format", "key": "the columns of the source table's primary key"}
        for name, meaning in needed.items():
            if not (options.get(name) or facts.get(name)):
                raise InputError(f"{label}: the first run needs --{name}, {meaning}.")
        if facts and options.get("history") and not facts["history"]:
            raise InputError(f"{label}: it holds current rows, not a history. Name a new table for --history.")
        if "format" in options and options["format"] != facts.setdefault("format", options["format"]):
            raise InputError(f"{label}: it is fed by a {facts['format']} log. Leave --format out, or name a new table.")
        for option in ("table", "op_col"):
            if option in options:
                facts[option] = options[option]
        facts["types"] = facts.get("types", {}) | split_types(options.get("types", {}))
        return cls(
            format=facts["format"],
            key=options["key"],
            history=facts.setdefault("history", bool(options.get("history"))),
            rejects="rejects" in options,
            table=facts.get("table"),
            op_col=facts.get("op_col"),
            order_by=options.get("order_by"),
            ignore=options.get("ignore"),
            types=facts["types"],
            origin=facts.get("origin"),
            scheme=facts.get("scheme"),
            positioned=facts.get("positioned"),
            columns=facts.get("columns", ()),
        )

    @property
    def names_origin(self) -> bool:
        """Whether --table names the table that the earlier events came from."""
        return bool(self.origin and self.table and re.search(self.table_pattern, self.origin.lower()))

    @property
    def table_pattern(self) -> str:
        """--table as a regular expression for the end of a full name in lower case. Its * stays within one part."""
        return r"(^|\.)" + "[^.]*".join(map(re.escape, str(self.table).lower().split("*"))) + "$"

    @property
    def has_partitions(self) -> bool:
        """Whether --table is a pattern, whose tables are taken as the partitions of one."""
        return "*" in (self.table or "")

    def stored_columns(self, schema: Schema, metadata: Sequence[Column] = ()) -> Schema:
        """Less the `metadata` and the ignored columns, which one batch need not all have. The key is always kept."""
        patterns = [name for name in schema.split(self.ignore) if schema.get(name) or set(name) & set("*?")]
        key = [schema.get(name) for name in schema.split(self.key)]
        return schema.without(col for col in (*metadata, *schema.matching(patterns, "--ignore")) if col not in key)
