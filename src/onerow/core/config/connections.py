"""`prod::sales.orders`: a table on a connection that onerow.toml names."""

import re
from contextlib import suppress
from dataclasses import replace

from onerow.core.config import dbt
from onerow.core.config.file import FILE_NAME, NAME, Config
from onerow.core.config.variables import Variables
from onerow.core.errors import InputError, suggestion
from onerow.core.locations import TableLocation, table_location


def named_database(name: str, *, required: bool) -> TableLocation | None:
    """None if the name is no connection's or dbt project's and, under `required`, could not be one."""
    config = Config.find() if re.fullmatch(NAME, name) else None
    if config and name in config.connections:
        with config.at("connections", name):
            return _database(config, name)
    if dbt.is_project(name):
        return dbt.project_database(name)
    if not (required and re.fullmatch(NAME, name)):
        return None
    if config and config.connections:
        hint = suggestion(name, config.connections, "connections")
        raise InputError(f"{config.path} has no connection {name!r}. {hint}")
    raise InputError(
        f"{name!r} is not a database that onerow knows. Write a table as wh.duckdb::orders or "
        f"postgresql://host/db::orders, or name the connection under [connections] in {FILE_NAME}."
    )


def _database(config: Config, name: str) -> TableLocation:
    variables = Variables()
    address = variables.expanded(config.connections[name])
    if dbt.is_project(folder := config.beside(address)):
        project = dbt.project_database(folder)
        return replace(project, connection=name, hide=lambda message: variables.hidden(project.hide(message)))
    location = None
    if not re.match(f"{NAME}(::|$)", address):  # which would be another connection, or this one again
        with suppress(InputError):  # it would quote the address
            location = table_location(config.beside(address))
    if location is None or location.path:
        raise InputError(
            f"The connection {name!r} must be a database with no table, such as wh.duckdb or postgresql://host/db."
        )
    return replace(location, connection=name, hide=variables.hidden)
