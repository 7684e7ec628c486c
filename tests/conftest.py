import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from stella_cli.commands.app import main
from stella_cli.workspace import Workspace

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("STELLA_WORKSPACE", str(tmp_path / "workspace"))
    return Workspace.open()


@pytest.fixture
def stella(workspace, capfd):
    """Run a command in this process, in an empty workspace."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real recordings in ../shared/data")
    return SHARED_DATA
