import pytest

from stella_cli.config.data import DataSpec
from stella_cli.data.collection import collect


@pytest.fixture
def read():
    return lambda path, **settings: collect(DataSpec(path=path, **settings))


@pytest.fixture
def files(tmp_path):
    """Write {name: text or bytes} into a new folder, and return the folder."""

    def write(contents, folder="recordings"):
        for name, content in contents.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / folder

    return write
