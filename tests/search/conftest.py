import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from stella_cli.commands.app import main
from tests.recordings import write_plain_csv
from tests.tiny import PROFILE

AWKWARD_LABELS = ("<img src=x onerror=alert(1)>", "=1+1 [red]$x^$", "a|b *c* \x1b[2J")
AWKWARD_NAME = "=SUM(A1)<b>"
SPACE = ("--window", "1s,2s", "--rate", "50Hz", "--channels", "all", "--threads", "4", "--target", "raspberry-pi-5")


@dataclass
class Searched:
    root: Path
    arguments: tuple
    answer: dict


@pytest.fixture(scope="session")
def searched(tmp_path_factory, tiny_llm):
    """A finished recommendation for an estimated target, on data whose names try to pass for markup."""
    folder = tmp_path_factory.mktemp("searched")
    write_plain_csv(folder / "recordings.csv", labels=AWKWARD_LABELS, seconds=20)
    profile = folder / f"{AWKWARD_NAME}.toml"
    profile.write_text(PROFILE.format(data="recordings.csv", backbone=tiny_llm, validation="4", test="5"))
    arguments = ("recommend", str(profile), "--stride", "1s", *SPACE, "--tokens", "1", "--scheme", "int8,int4")
    with pytest.raises(SystemExit) as stopped:
        main([*arguments, "--workspace", str(folder / "workspace")])
    assert not stopped.value.code
    [document] = (folder / "workspace" / "findings").iterdir()
    return Searched(folder / "workspace", arguments, json.loads(document.read_text()))


@pytest.fixture
def again(searched, workspace, stella):
    """Ask again with more options, in a copy of that workspace."""
    shutil.copytree(searched.root, workspace.root)
    return lambda *options: stella(*searched.arguments, *options)
