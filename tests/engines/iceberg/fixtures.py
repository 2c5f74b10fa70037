import pytest

from tests.engines.iceberg.lake import Lake


@pytest.fixture
def db(tmp_path, monkeypatch):
    """A SQL catalog on a local folder, which onerow finds in PyIceberg's configuration."""
    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"file://{tmp_path}/lake"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name.upper()}", value)
    lake = Lake(settings)
    yield lake
    lake.catalog.close()
