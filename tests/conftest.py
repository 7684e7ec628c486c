import functools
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


@pytest.fixture(scope="session")
def tiny_llm(tmp_path_factory):
    from tests.tiny import write_llm

    return write_llm(tmp_path_factory.mktemp("llm"))


@pytest.fixture(scope="session")
def tiny_profile(tmp_path_factory, tiny_llm):
    """The path of a profile that trains a tiny STELLA on generated recordings."""
    from tests.recordings import write_plain_csv
    from tests.tiny import PROFILE

    folder = tmp_path_factory.mktemp("profile")
    write_plain_csv(folder / "recordings.csv", seconds=20)
    (folder / "tiny.toml").write_text(
        PROFILE.format(data="recordings.csv", backbone=tiny_llm, validation="4", test="5")
    )
    return folder / "tiny.toml"


@pytest.fixture(scope="session")
def compilers(tmp_path_factory, tiny_profile):
    """`compilers("prefix" | "paper" | "linear")`: a trained tiny run, traced once, in a workspace that tests share.

    Use `.run`, `.workspace`, `.candidate(...)` and `.bundle(...)`, and damage nothing there.
    """
    from stella_cli.compiling.compiler import Compiler
    from stella_cli.config.profile import load_profile
    from stella_cli.training.train import train

    shared = Workspace.open(tmp_path_factory.mktemp("workspace"))
    kinds = {"prefix": {}, "paper": {"layout": "paper", "tokens": 4}, "linear": {"family": "linear"}}

    @functools.cache
    def compiler(kind):
        return Compiler(shared, train(shared, load_profile(str(tiny_profile)).changed({"model": kinds[kind]})))

    return compiler
