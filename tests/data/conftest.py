import pytest

from attrisk.data.readers import text


@pytest.fixture
def write(tmp_path):
    def save(content, name="people.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Text files are read a few lines at a time, so that a short one has late blocks."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
