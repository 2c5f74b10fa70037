"""A model and its tests as the files of a dbt project, on the source that the project already declares."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sqlglot import exp

from onerow.commands.sql.dbt_model import MODEL, SOURCE, Query
from onerow.core.config.dbt import read_yaml
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Dialect

_WORD = r"[A-Za-z_][A-Za-z0-9_]*"
# Jinja would act on {{, {% and {#, and turn a carriage return into a line feed. A reviewer cannot see the rest.
_ESCAPED = re.compile(r"\{(?=[{%#]|[^\S \n])|[^\S \n][^\S ]*")


def project_files(
    project: Path, name: str, stored: exp.Table, model: Query, tests: Mapping[str, Query], dialect: Dialect
) -> dict[str, str]:
    """Each file's text, by its path within the project."""
    if not re.fullmatch(_WORD, name):
        raise InputError(f"A dbt model cannot be called {name!r}. Give --view a name of letters, digits and _.")
    if any(re.search(r'["`\\{]', part.name) for part in stored.parts):
        raise InputError(f"--table {stored.name!r}: dbt cannot quote that name. Rename the table, or drop --dbt.")
    settings = read_yaml(project / "dbt_project.yml")
    model_paths, test_paths = settings.get("model-paths") or ["models"], settings.get("test-paths") or ["tests"]
    properties = f"{model_paths[0]}/{name}.yml"
    others = (path for folder in model_paths for path in (project / folder).rglob("*.y*ml"))
    declared = list(_sources(sorted(path for path in others if path != project / properties)))
    source, declaration = _declared_as(stored, declared), None
    if source is None:
        source = _new_name(stored, name, declared)
        declaration = _declaration(source, stored)
    relations = {SOURCE: f"source({source[0]!r}, {source[1]!r})", MODEL: f"ref('{name}')"}
    queries = {f"{model_paths[0]}/{name}.sql": model}
    queries |= {f"{test_paths[0]}/{name}_{label}.sql": test for label, test in tests.items()}
    files = {path: _template(query, dialect, relations) for path, query in queries.items()}
    return files | ({properties: declaration} if declaration else {})


def _template(query: Query, dialect: Dialect, relations: Mapping[exp.Table, str]) -> str:
    text = f"-- {' '.join(query.comment.split())}\n{dialect.render(query.tree, pretty=True)}\n"
    text = _ESCAPED.sub(lambda match: f"{{{{ {match[0]!a} }}}}", text)
    for placeholder, relation in relations.items():
        text = text.replace(dialect.render(placeholder), f"{{{{ {relation} }}}}")
    return text


def _sources(paths: list[Path]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each table that the files declare, with its source."""
    for source in (source for path in paths for source in read_yaml(path).get("sources") or ()):
        yield from ((source, table) for table in source.get("tables") or ())


def _declared_as(stored: exp.Table, declared: list[tuple[dict[str, Any], dict[str, Any]]]) -> tuple[str, str] | None:
    def fits(given: str, source: dict[str, Any], setting: str) -> bool:
        # A setting in Jinja cannot be read without dbt, but a source is usually named after its schema.
        value = str(source.get(setting) or "")
        known = value if value and "{{" not in value else str(source.get("name")) if setting == "schema" else given
        return not given or known.casefold() == given.casefold()

    matches = [
        (str(source.get("name")), str(table.get("name")))
        for source, table in declared
        if str(table.get("identifier") or table.get("name")).casefold() == stored.name.casefold()
        if fits(stored.db, source, "schema") and fits(stored.catalog, source, "database")
    ]
    if len(matches) > 1 and not stored.db:
        names = " and ".join(".".join(match) for match in matches)
        raise InputError(f"--table {stored.name}: the project has the sources {names}. Write SCHEMA.{stored.name}.")
    return matches[0] if matches else None


def _new_name(stored: exp.Table, model: str, declared: list[tuple[dict[str, Any], dict[str, Any]]]) -> tuple[str, str]:
    """After the schema and the table, as is usual, unless a source that is somewhere else has that name."""
    usual = (stored.db.lower(), stored.name.lower())
    is_taken = usual in ((source.get("name"), table.get("name")) for source, table in declared)
    return usual if all(re.fullmatch(_WORD, part) for part in usual) and not is_taken else (f"onerow_{model}", "rows")


def _declaration(source: tuple[str, str], stored: exp.Table) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = [
        "version: 2",
        "sources:",
        f"  - name: {quoted(source[0])}",
        *([f"    database: {quoted(stored.catalog)}"] if stored.catalog else []),
        f"    schema: {quoted(stored.db or '{{ target.schema }}')}",
        "    tables:",
        f"      - name: {quoted(source[1])}",
        f"        identifier: {quoted(stored.name)}",
    ]
    return "\n".join(lines) + "\n"
