import pytest

from tests.stored.fixtures import unpack


@pytest.fixture
def ids(workspace, monkeypatch):
    """What the stored workspace holds. It becomes the test's workspace, with its recordings in the current folder."""
    monkeypatch.chdir(workspace.root.parent)
    return unpack(workspace.root.parent)
