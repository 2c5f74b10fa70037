"""The relations of a dbt project, with their parents, keys and SQL, from manifest.json.

https://docs.getdbt.com/reference/artifacts/manifest-json
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from onerow.core.config.dbt import DbtProject
from onerow.core.errors import InputError
from onerow.core.locations import TableLocation
from onerow.io.keys import DeclaredKey
from onerow.io.many.members import Member

Node: TypeAlias = dict[str, Any]

_RELATIONS = ("source", "seed", "snapshot", "model")
# Each generic test of uniqueness, with the argument that names its columns.
_TESTS = {
    "unique": "column_name",
    "expect_column_values_to_be_unique": "column_name",
    "unique_combination_of_columns": "combination_of_columns",
    "expect_compound_columns_to_be_unique": "column_list",
}


def members_of(location: TableLocation, project: DbtProject) -> list[Member]:
    path = project.artifacts / "manifest.json"
    try:
        members = _members(_nodes(path, path.stat().st_mtime_ns), location, project)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Run `dbt build` or `dbt compile` in the project.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: this is not a manifest that onerow can read. Run `dbt compile` again.") from None
    # PostgreSQL cannot reach another database, so no model of this target can be in one.
    elsewhere = [member.location.path[0] for member in members if member.sql and len(member.location.path) > 2]
    if elsewhere and location.scheme.startswith("postgres"):
        raise InputError(
            f"{path}: this was compiled for the database {elsewhere[0]}, and the target's is {project.database}. "
            "Run `dbt compile` with the same --target."
        )
    return members


@lru_cache(maxsize=1)  # each job of a run asks again
def _nodes(path: Path, version: int) -> dict[str, Node]:
    manifest = json.loads(path.read_bytes())
    return dict(manifest["sources"] | manifest["nodes"])


def _members(nodes: dict[str, Node], location: TableLocation, project: DbtProject) -> list[Member]:
    stored = {id: node for id, node in nodes.items() if node["resource_type"] in _RELATIONS and not _is_ephemeral(node)}
    uses = Counter(map(_name, stored.values()))
    names = {id: _name(node) if uses[_name(node)] == 1 else id.partition(".")[2] for id, node in stored.items()}
    tested = defaultdict(list)
    for node in nodes.values():
        if key := _tested_key(node):
            tested[node.get("attached_node") or _parent_ids(node)[-1]].append(key)

    def parents(node: Node) -> Iterator[str]:
        for id in filter(nodes.get, _parent_ids(node)):
            yield from [names[id]] if id in names else parents(nodes[id])

    members = []
    for id, node in stored.items():
        catalog = (
            [] if (node["database"] or project.database).lower() == project.database.lower() else [node["database"]]
        )
        place = replace(location, path=(*catalog, node["schema"], node.get("identifier") or node["alias"]))
        is_sql = node["resource_type"] == "model" and node.get("language", "sql") == "sql"
        text = _compiled(node, project) if is_sql else None
        lacks_sql = is_sql and text is None and bool(re.search(r"(?i)join|union", node.get("raw_code", "")))
        upstream = tuple(dict.fromkeys(parents(node)))
        members.append(
            Member(names[id], place, node["resource_type"], upstream, _keys(node, tested[id]), text, lacks_sql)
        )
    return members


def _is_ephemeral(node: Node) -> bool:
    return bool(node.get("config", {}).get("materialized") == "ephemeral")


def _parent_ids(node: Node) -> list[str]:
    return list(node.get("depends_on", {}).get("nodes", ()))


def _name(node: Node) -> str:
    version = node.get("version") and f"v{node['version']}"
    return ".".join(filter(None, [node.get("source_name"), node["name"], version]))


def _keys(node: Node, tested: list[DeclaredKey]) -> tuple[DeclaredKey, ...]:
    """First the one that dbt infers to be the primary key, and last those that hold for only some rows."""
    # A unique_key may name only part of the grain, such as the day to replace, which a wider test then shows.
    own = [key for key in _own_keys(node) if not any(set(key.columns) < set(test.columns) for test in tested)]
    keys = {(frozenset(key.columns), key.options.get("where")): key for key in (*own, *tested)}
    primary = set(node.get("primary_key") or ())
    return tuple(sorted(keys.values(), key=lambda key: ("where" in key.options, set(key.columns) != primary)))


def _tested_key(node: Node) -> DeclaredKey | None:
    test = node.get("test_metadata") or {}
    if test.get("name") not in _TESTS or not _parent_ids(node):
        return None
    conditions = [text for text in (node["config"].get("where"), test["kwargs"].get("row_condition")) if text]
    where = " AND ".join(f"({text})" for text in conditions) if conditions[1:] else "".join(conditions)
    columns = _columns(test["kwargs"].get(_TESTS[test["name"]]))
    if not columns or "{{" in where or re.search(r"__\w+__", where):  # Jinja, or a placeholder for a project's macro
        return None
    return DeclaredKey(columns, "dbt tests this key" + (where and f" where {where}"), {"where": where} if where else {})


def _own_keys(node: Node) -> Iterator[DeclaredKey]:
    config, columns = node.get("config", {}), node.get("columns", {}).items()
    constraints = [rule | {"columns": [name]} for name, column in columns for rule in column.get("constraints", ())]
    for kind in ("primary_key", "unique"):
        for rule in (*node.get("constraints", ()), *constraints):
            if rule["type"] == kind and rule.get("columns"):
                yield DeclaredKey(_columns(rule["columns"]), "A dbt constraint declares this key")
    if not (key := _columns(config.get("unique_key"))):
        return
    if node["resource_type"] == "snapshot":
        start = (config.get("snapshot_meta_column_names") or {}).get("dbt_valid_from") or "dbt_valid_from"
        yield DeclaredKey((*key, start), "The snapshot's unique_key declares this key")
    # The other strategies ignore it, or replace all of its rows at once, as with a day.
    elif config.get("materialized") == "incremental" and config.get("incremental_strategy") in (None, "merge"):
        yield DeclaredKey(key, "The model's unique_key declares this key")


def _columns(value: str | list[str] | None) -> tuple[str, ...]:
    """The columns of a name, a list, or a concatenation such as a || '-' || b, which is how tests join them."""
    parts = re.split(r"\|\||,", re.sub(r"'[^']*'", "", value).strip("()")) if isinstance(value, str) else value or ()
    return tuple(name for part in parts if (name := part.strip().strip('"`')))


def _compiled(node: Node, project: DbtProject) -> str | None:
    """A manifest has the SQL only of what the last command ran. An earlier command may have left it in a file."""
    if text := node.get("compiled_code") or node.get("compiled_sql"):
        return str(text)
    compiled: Path = project.artifacts / "compiled" / node["package_name"] / node["original_file_path"]
    with suppress(OSError, UnicodeError):
        if compiled.stat().st_mtime >= (project.folder / node["original_file_path"]).stat().st_mtime:
            return compiled.read_text(encoding="utf-8")
    return None
