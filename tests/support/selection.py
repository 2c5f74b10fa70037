"""Which tests run on which engine. One suite serves all: the `db` fixture is a database on the engine under test."""

import os
from importlib import import_module

import pytest

from tasks import ENGINES

LOCAL = {"duckdb": "duck", "postgres": "postgres"}  # the engines that run by default, and their fixtures


def unavailable(reason):
    """Skip where a program is missing, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_addoption(parser):
    parser.addoption("--engine", choices=[*LOCAL, *ENGINES], help="run the suite on this engine alone")
    parser.addoption("--all", action="store_true", help="also run the slow tests, and all shared ones on PostgreSQL")
    parser.addoption("--smoke", action="store_true", help="of the shared tests, run only those marked smoke")


def pytest_configure(config):
    name = config.getoption("engine")
    engine = ENGINES.get(name)
    if engine is None:
        config.pluginmanager.register(_local_fixtures([name] if name else LOCAL))
    elif engine.fixtures:
        config.pluginmanager.import_plugin(f"tests.engines.{engine.fixtures}.fixtures")
    if engine and config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.args = [str(config.rootpath / "tests" / path) for path in engine.tests]
    config.engine_tests = engine.tests if engine else ()


def _local_fixtures(names):
    class Fixtures:
        @pytest.fixture(params=names, ids=LOCAL.get)
        def db(self, request):
            """An empty database on each engine in turn."""
            return request.getfixturevalue(LOCAL[request.param])

    return Fixtures()


def pytest_ignore_collect(collection_path, config):
    """Within an engine's folder, a file that another --engine names needs an environment of its own."""
    named = {path for engine in ENGINES.values() for path in engine.tests if path.startswith("engines/")}
    return any(collection_path.match(path) for path in named - set(config.engine_tests) if ".py" in path) or None


def pytest_collection_modifyitems(config, items):
    deselected = {item for item in items if not _is_selected(config, item)}
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]
    for item in items:
        _apply_engine_marks(item, _engine_names(config, item))


def _is_selected(config, item):
    engine = config.getoption("engine")
    if not config.getoption("all") and (item.get_closest_marker("slow") or (engine is None and _is_a_rerun(item))):
        return False
    if engine is None or item.path.is_relative_to(config.rootpath / "tests" / "engines"):
        return True
    if config.getoption("smoke") and not any(_covers(mark, item) for mark in item.iter_markers("smoke")):
        return False
    return bool({"db", LOCAL.get(engine)} & set(item.fixturenames))


def _is_a_rerun(item):
    """Whether a test repeats on PostgreSQL what the quick run checks on DuckDB. Those marked smoke run on both."""
    is_smoke = any(_covers(mark, item) for mark in item.iter_markers("smoke"))
    is_only_there = any("duckdb" not in mark.args for mark in item.iter_markers("only_on"))
    return _parameters(item).get("db") == "postgres" and not (is_smoke or is_only_there)


def _engine_names(config, item):
    """The engine that a test runs on, and the stand-in that plays it, if any."""
    engine = ENGINES.get(config.getoption("engine"))
    if engine and engine.fixtures:
        module = import_module(f"tests.engines.{engine.fixtures}.fixtures")
        return {engine.fixtures, getattr(module, "STAND_IN", None)}
    return {_parameters(item).get("db", "duckdb")}


def _apply_engine_marks(item, names):
    for mark in item.iter_markers():
        if mark.name not in ("only_on", "not_on", "fails_on") or not _covers(mark, item):
            continue
        is_named, reason = bool(names & set(mark.args)), mark.kwargs["reason"]
        if mark.name == "fails_on" and is_named:
            item.add_marker(pytest.mark.xfail(raises=mark.kwargs["raises"], reason=reason, strict=True))
        elif mark.name == ("not_on" if is_named else "only_on"):
            item.add_marker(pytest.mark.skip(reason=reason))


def _covers(mark, item):
    """`when` narrows a mark to some cases: it maps a parameter's name to its values in those."""
    return all(_parameters(item)[name] in values for name, values in mark.kwargs.get("when", {}).items())


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
