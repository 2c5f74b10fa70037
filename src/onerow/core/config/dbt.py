"""A dbt project as a connection: `shop::sales.orders` is a table in the warehouse that the project's profile names.

https://docs.getdbt.com/docs/core/connect-data-platform/connection-profiles
"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from onerow.core.errors import InputError, suggestion
from onerow.core.locations import TableLocation, redacted

PROJECT_FILE = "dbt_project.yml"
_SECRET_PREFIX = "DBT_ENV_SECRET"
_ALIASES = {"dbname": "database", "project": "database", "pass": "password"}
# For each adapter, the settings that go into the URL's parameters, with the driver's names for them.
_PARAMETERS = {
    "postgres": {name: name for name in ("sslmode", "sslcert", "sslkey", "sslrootcert", "connect_timeout")},
    "redshift": {"cluster_id": "cluster_identifier", "iam_profile": "profile", "region": "region"},
    "bigquery": {"location": "location", "keyfile": "keyfile"},
    "snowflake": {name: name for name in ("warehouse", "role", "authenticator", "token", "host", "port", "protocol")}
    | {"private_key_path": "private_key_file", "private_key_passphrase": "private_key_file_pwd"},
}
_OTHER_SIGN_INS = ("keyfile_json", "refresh_token", "impersonate_service_account", "private_key", "oauth_client_id")


@dataclass(frozen=True)
class DbtProject:
    folder: Path
    artifacts: Path  # where dbt writes manifest.json
    database: str  # in which the connection starts


def is_project(address: str) -> bool:
    return _folder_and_target(address) is not None


def project_database(address: str) -> TableLocation:
    """The warehouse of `FOLDER`, or of `FOLDER@TARGET`. It is shown under that name, so no credential is."""
    typed, target = _folder_and_target(address) or (address, None)
    folder, target = Path(typed).expanduser(), target or _flag("TARGET")
    project = read_yaml(folder / PROJECT_FILE)
    settings = _target_settings(folder, _flag("PROFILE") or _rendered(project, "profile", folder), target)
    if settings.get("type") == "duckdb":
        scheme, url = "duckdb", str(folder / os.path.expanduser(settings.get("path", ":memory:")))
        settings["database"] = Path(url).stem
    else:
        scheme, url = settings.get("type", ""), _url(settings, folder)
    # A printed command must reach the same target, whatever the environment in which it is pasted.
    label = f"{typed}@{target}" if target else typed
    artifacts = folder / (_flag("TARGET_PATH") or _rendered(project, "target-path", folder) or "target")
    dbt = DbtProject(folder, artifacts, settings.get("database", ""))
    return TableLocation(scheme, url, (), connection=label, hide=partial(_hidden, url, label), dbt=dbt)


def _folder_and_target(address: str) -> tuple[str, str | None] | None:
    folder, _, target = address.rpartition("@")
    for choice in ((address, None), (folder, target)):
        if choice[0] and os.path.isfile(os.path.join(os.path.expanduser(choice[0]), PROJECT_FILE)):
            return choice
    return None


def _flag(name: str) -> str | None:
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}")


def _target_settings(folder: Path, profile_name: str, target: str | None) -> dict[str, str]:
    """Only the chosen target is rendered, so the others' variables need not be set."""
    stated = _flag("PROFILES_DIR")
    homes = [Path(stated)] if stated else [folder, Path(), Path.home() / ".dbt"]
    paths = [home / "profiles.yml" for home in homes]
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        raise InputError(f"{folder}: found no {' or '.join(map(str, paths))}. Name its folder in DBT_PROFILES_DIR.")
    profile = _entry(read_yaml(path), profile_name, "profile", path)
    target = target or _rendered(profile, "target", path) or "default"
    output = _entry(profile.get("outputs"), target, "target", path)
    return {_ALIASES.get(name, name): text for name in output if (text := _rendered(output, name, path))}


def _entry(entries: object, name: str, noun: str, path: Path) -> dict[str, Any]:
    known = {str(key): value for key, value in entries.items()} if isinstance(entries, dict) else {}
    if not isinstance(entry := known.get(name), dict):
        raise InputError(f"{path} has no {noun} {name!r}. {suggestion(name, known.keys() - {name}, noun + 's')}")
    return entry


def read_yaml(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    import yaml

    try:
        document = yaml.safe_load(path.read_bytes()) if path.is_file() else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check its permissions.") from None
    except (yaml.YAMLError, ValueError) as error:  # its own text quotes the line, which may hold a password
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(f"{path}{line}: this is not valid YAML. Run `dbt debug` for the details.") from None
    return document if isinstance(document, dict) else {}


def _rendered(entries: dict[str, Any], name: str, place: Path) -> str:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    def env_var(var: str, default: object = None) -> object:
        if (value := os.environ.get(var, default)) is None:
            raise InputError(f"{place}: {name} needs the environment variable {var}. Set it, and run again.")
        return value

    text = "" if entries.get(name) is None else str(entries[name])
    if "{" not in text or not isinstance(entries[name], str):
        return text
    jinja = SandboxedEnvironment(undefined=StrictUndefined)
    jinja.filters |= dict.fromkeys(("as_text", "as_bool", "as_number", "as_native"), str)
    try:
        return jinja.from_string(text).render(env_var=env_var, var=lambda _, default: default)
    except InputError:
        raise
    except Exception:  # a template can raise anything, and may quote a secret
        if _ALIASES.get(name, name) == "password":  # dbt too takes one that is not valid Jinja as it is
            return text
        raise InputError(f"{place}: cannot render {name}. onerow knows env_var() and Jinja's own filters.") from None


def _url(settings: dict[str, str], folder: Path) -> str:
    adapter, get = settings.get("type", ""), settings.get
    unknown = [name for name in _OTHER_SIGN_INS if name in settings]
    if adapter not in _PARAMETERS or unknown:
        raise InputError(
            f"{folder}: onerow cannot connect with this profile's {unknown[0] if unknown else f'type {adapter!r}'}. "
            "Choose another target, or give the warehouse's URL in place of the project."
        )
    parameters = {ours: settings[name] for name, ours in _PARAMETERS[adapter].items() if name in settings}
    for name in parameters.keys() & {"sslcert", "sslkey", "keyfile", "private_key_file"}:
        parameters[name] = str(folder / os.path.expanduser(parameters[name]))
    user, password, host, database = (
        quote(get(name, ""), safe="") for name in ("user", "password", "host", "database")
    )
    place = f"{user}{password and ':' + password}@{host}:{get('port', '')}/{database}"
    if adapter == "bigquery":
        place = get("execution_project", database)
    elif adapter == "snowflake":
        place = f"{user}{password and ':' + password}@{get('account', '').replace('_', '-')}/{database}"
    elif adapter == "postgres":
        options = [f"-c {name}=" + settings[name].replace(" ", r"\ ") for name in ("role", "search_path") if get(name)]
        parameters |= {"options": " ".join(options)} if options else {}
    else:
        parameters |= {"iam": "true", "db_user": get("user", "")} if get("method", "").startswith("iam") else {}
        parameters |= {"ssl": "false"} if get("sslmode") == "disable" else {}
    return f"{adapter}://{place}?{urlencode(parameters, quote_via=quote)}".removesuffix("?")


def _hidden(url: str, label: str, message: str) -> str:
    message = message.replace(redacted(url), label) if "://" in url else message
    for name, value in os.environ.items():
        if name.startswith(_SECRET_PREFIX) and value.strip():
            message = message.replace(value, "***")
    return message
