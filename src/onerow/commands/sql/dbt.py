"""A query as a dbt model, with the source that it reads and the test that no identity repeats in it."""

import json
import re
from collections.abc import Sequence

from sqlglot import exp

from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, alias, column, sql, table

RELATION = table(f"{HELPER_PREFIX}relation")  # a placeholder for where dbt puts a table's name


def model_files(name: str, source: exp.Table, query: Expr, parts: Sequence[Expr], dialect: Dialect) -> dict[str, str]:
    """By path within a project. `query` reads RELATION, and `parts` are equal for rows of one identity."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"A dbt model cannot be called {name!r}. Give --view a name of letters, digits and _.")
    if any(re.search(r'["`\\{]', part.name) for part in source.parts):
        raise InputError(f"--table {source.name!r}: dbt cannot quote that name. Rename the table, or drop --dbt.")
    labels = [f"part_{index}" for index in range(len(parts))]
    repeats = sql(
        "SELECT $labels, count(*) AS copies FROM (SELECT $parts FROM $model AS m) AS k"
        " GROUP BY $labels HAVING count(*) > 1",
        labels=[*map(column, labels)],
        parts=[*map(alias, parts, labels)],
        model=RELATION,
    )
    return {
        f"models/{name}.sql": _template(query, dialect, f"source('onerow_{name}', 'rows')"),
        f"models/{name}.yml": _source(name, source),
        f"tests/{name}_is_unique.sql": _template(repeats, dialect, f"ref('{name}')"),
    }


def _template(query: Expr, dialect: Dialect, relation: str) -> str:
    # Jinja would act on {{, {% and {#, and turn a carriage return into a line feed.
    text = re.sub(r"\{(?=[{%#\r])|\r", lambda match: f"{{{{ {match[0]!r} }}}}", dialect.render(query, pretty=True))
    return text.replace(dialect.render(RELATION), f"{{{{ {relation} }}}}") + "\n"


def _source(name: str, source: exp.Table) -> str:
    lines = [
        "version: 2",
        "sources:",
        f"  - name: onerow_{name}",
        *([f"    database: {_yaml(source.catalog)}"] if source.catalog else []),
        f"    schema: {_yaml(source.db or '{{ target.schema }}')}",
        "    tables:",
        "      - name: rows",
        f"        identifier: {_yaml(source.name)}",
    ]
    return "\n".join(lines) + "\n"


def _yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
