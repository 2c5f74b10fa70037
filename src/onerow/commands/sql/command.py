"""The keep-latest view for a warehouse table, written with no connection to it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Unpack, cast

from sqlglot import exp

from onerow.backends.registry import dialect_of
from onerow.backends.session import Session
from onerow.commands.sql import dbt_model
from onerow.core.errors import InputError, counted
from onerow.core.locations import table_location
from onerow.core.options import KeyOptions, Names, OrderOptions, Place, SourceOptions, flag, validated
from onerow.core.results import Result
from onerow.io.sources import Source, open_source
from onerow.io.types.inference import infer_types
from onerow.rules.classify import Rule, classify, tally
from onerow.rules.identity import Identity, IdentityOptions, Order, directions
from onerow.rules.survivorship import Merge, kept_columns
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.statements import create_view
from onerow.sqlgen.trees import name, table


class SqlOptions(KeyOptions, OrderOptions, SourceOptions, total=False):
    """The view"""

    dialect: Annotated[
        Literal["duckdb", "sqlite", "postgres", "mysql", "bigquery", "snowflake", "redshift", "spark"],
        "",
        "the SQL to write",
    ]
    table: Annotated[str, "NAME", "the warehouse table that has the source's columns, as in sales.orders"]
    view: Annotated[str, "NAME", "what to call the view or the model (default: the table's name and _latest)"]
    drop: Annotated[Names, "COLS", "columns to leave out of the view; * is a wildcard"]
    dbt: Annotated[bool, "", "give a dbt model with its tests"]
    output: Annotated[Place, "FOLDER", "with --dbt: write the files into this dbt project"]
    overwrite: Annotated[bool, "", "replace files that exist there"]


@dataclass(kw_only=True)
class SqlResult(Result):
    dialect: str
    table: str
    view: str
    key: list[str]
    order_by: list[str]
    files: dict[str, str] = field(default_factory=dict)  # with `dbt`: each file's text, by its path in a project
    output: str | None = None

    def lines(self) -> Iterator[str]:
        if self.output is not None:
            yield from (f"Wrote {Path(self.output, path)}." for path in self.files)
            yield f"Build and test it with: dbt build --select +{self.view}"
        elif self.files:
            yield "Add -o FOLDER to write these files into a dbt project."


def sql(source: object, /, **options: Unpack[SqlOptions]) -> SqlResult:
    """Print the keep-latest view, or a dbt model, for a warehouse table shaped like the source.

    Example:
        onerow sql orders.csv --dialect bigquery --table sales.orders --key order_id --order-by updated_at
        onerow sql orders.csv --dialect duckdb --table raw.orders --key order_id --order-by updated_at --dbt -o .
    """
    options = validated(options, SqlOptions)
    _require_coherent(options)
    dialect = dialect_of(options["dialect"])
    stored = table(*map(dialect.stored_name, _path(options["table"])))
    view, view_name = stored.copy(), options.get("view") or f"{_path(options['table'])[-1]}_latest"
    view.set("this", name(dialect.stored_name(view_name)))
    if view == stored:
        raise InputError(f"--view {view.name!r}: that is the table's name. Give another.")
    rule_options = cast(IdentityOptions, options)
    with Session(options) as session:
        sample = open_source(source, session)
        shaped = _shaped(sample, dialect, dbt_model.SOURCE if options.get("dbt") else stored, rule_options)
        rule, columns = Rule.of(shaped, rule_options), kept_columns(shaped.schema, options.get("drop"))
        identity, order = rule.identity, rule.order
        if rule.can_tie and not order.terms:
            raise InputError("A table's rows have no order, so nothing says which of a key's to keep. Add --order-by.")
        result = SqlResult(
            dialect=options["dialect"],
            table=options["table"],
            view=view_name,
            key=[part.name for part in identity.key],
            order_by=list(order.names),
            warnings=session.warnings,
        )
        if not options.get("dbt"):
            query = Merge(rule).view_query(shaped.rows(), columns)
            result.statements = [dialect.render(create_view(view, query, replace=True), pretty=True)]
            return result
        from onerow.commands.sql.dbt_files import project_files

        project = Path(options.get("output", ".")).expanduser()
        model, tests = _dbt_queries(rule, shaped, columns, sample, options)
        result.files = project_files(project, view_name, stored, model, tests, dialect)
        if "output" in options:
            result.output = str(options["output"])
            _write(result.files, project, overwrite=bool(options.get("overwrite")))
        else:
            result.statements = [f"==> {path} <==\n{text}" for path, text in result.files.items()]
        return result


def _require_coherent(options: SqlOptions) -> None:
    if missing := [flag(needed) for needed in ("dialect", "table") if not options.get(needed)]:
        raise InputError(f"sql needs {' and '.join(missing)}, as in --dialect bigquery --table sales.orders.")
    if "output" in options and not options.get("dbt"):
        raise InputError("-o is for the files of --dbt. To save the view, redirect standard output.")
    if "error" in (options.get("on_tie"), options.get("blank_keys")) and not options.get("dbt"):
        raise InputError("A view cannot stop on a tie or a blank key. Drop that option, and run onerow check.")
    if "where" in options:
        raise InputError("--where cannot be checked with no connection. Filter the view, or use dedupe --view.")


def _path(text: str) -> tuple[str, ...]:
    location = table_location(f"warehouse://::{text}")
    if location is None or not location.path:
        raise InputError(f"--table cannot be {text!r}. Write table, schema.table or catalog.schema.table.")
    return location.path


def _shaped(sample: Source, dialect: Dialect, relation: exp.Table, options: IdentityOptions) -> Source:
    """The table that loading the sample would make, with the formats of the sample's text columns."""
    inferred = infer_types(sample, Identity.of(sample, options).key)
    columns = []
    for old in sample.schema:
        typed = inferred[old.name].column if old.name in inferred else old
        native = dialect.native(sample.engine.dialect.common(typed) or "VARCHAR")
        columns.append(Column(dialect.stored_name(old.name), typed.kind, native, literal=old.literal))
    dialect.require_short_names([relation.name, *sample.schema.names])
    unconnected = copy.copy(sample.engine)
    unconnected.dialect = dialect
    shaped = Source(sample.session, unconnected, Schema(columns, sample.label), relation)
    Order.of(sample, options)  # which detects the formats
    for order_by, _ in directions(sample.schema, options.get("order_by")):
        _require_same_order(sample, shaped, sample.schema.find(order_by, "--order-by"))
    known = sample.formats.known.items()
    textual = {col.name for col in columns if col.kind in (Kind.TEXT, Kind.JSON)}
    shaped.formats.known = {own: form for old, form in known if (own := dialect.stored_name(old)) in textual}
    return shaped


def _require_same_order(sample: Source, shaped: Source, col: Column) -> None:
    stored = shaped.schema.columns[sample.schema.columns.index(col)]
    if sample.dialect.has_own_order(col) and not (col.literal or shaped.dialect.has_own_order(stored)):
        raise InputError(
            f"{sample.label}: {col.name} has a declared order, which the table's text column would not have. "
            f"Order by another column, or pass --types '{col.name}=text' to sort it as plain text."
        )


def _dbt_queries(
    rule: Rule, shaped: Source, columns: Schema, sample: Source, options: SqlOptions
) -> tuple[dbt_model.Query, dict[str, dbt_model.Query]]:
    """The plain model if the sample bears out what it assumes, and otherwise the view. Each comes with its tests."""
    if rule.identity.key and rule.identity.blank_keys != "merge":
        on_sample = classify(sample.rows(), Rule.of(sample, cast(IdentityOptions, options)), [])
        _, _, ties, blanks = sample.engine.one(tally(on_sample))
        ties_refused, blanks_refused = rule.order.refuse_ties, rule.identity.blank_keys == "error"
        if (ties_refused or not ties) and (blanks_refused or not blanks):
            tests = {"is_unique": dbt_model.uniqueness(rule.identity, columns, blanks=False)}
            return dbt_model.plain_model(rule, shaped.schema, columns), tests | dbt_model.assumptions(
                rule, shaped.schema
            )
        causes = [counted(count, noun) for count, noun in ((ties, "tie"), (blanks, "blank key")) if count]
        sample.session.warn(
            f"{sample.label} has {' and '.join(causes)}, so the model lists every column. For the short one, "
            "add an --order-by column that settles the ties, or use a sample that has no blank keys."
        )
    tests = {"is_unique": dbt_model.uniqueness(rule.identity, columns, blanks=True)}
    if "error" in (options.get("on_tie"), options.get("blank_keys")):
        wanted = {"no_ties": rule.order.refuse_ties, "no_blank_keys": rule.identity.blank_keys == "error"}
        tests |= {name: test for name, test in dbt_model.assumptions(rule, shaped.schema).items() if wanted[name]}
    return dbt_model.Query(dbt_model.purpose(rule), Merge(rule).view_query(shaped.rows(), columns)), tests


def _write(files: dict[str, str], project: Path, *, overwrite: bool) -> None:
    contents = {project / path: text.encode() for path, text in files.items()}
    for path, content in contents.items():
        if not overwrite and path.exists() and path.read_bytes() != content:
            raise InputError(f"{path}: the file exists. Pass --overwrite to replace it, or --view for another name.")
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
