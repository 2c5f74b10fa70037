import pytest

from tests.engines.delta.lake import Lake


@pytest.fixture
def db(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "orders"
