import pytest

from tests.support.dedupe_cases import take_path


@pytest.fixture(params=["exact", "by hash"])
def either_path(request, monkeypatch):
    """Runs a test as small input does, and again as large input does."""
    take_path(request.param, monkeypatch)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text or bytes under the test's own folder, which becomes the current one."""
    monkeypatch.chdir(tmp_path)

    def to(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return to
